#include "convert/runtimes/plain_form.h"

#include "base/status.h"
#include "convert/runtimes/zero_biases.h"

namespace tfmt {

absl::StatusOr<std::vector<Decision>> PlainFormOf(const InputModel& model) {
  const FolderModel folder(model);
  std::vector<Decision> decisions;
  for (const std::string& name : model.archive().names()) {
    if (model.catalog().quantization_arrays.contains(name)) continue;
    if (const auto unknown = model.archive().Describe(name)->unknown)
      return Invalid("tfmt does not have the dtype ", unknown->dtype, " of ", Quoted(name));
    const Layout& stored = folder.StoredLayout(name);
    TFMT_ASSIGN_OR_RETURN(Layout plain, Layout::Create(stored.dtype(), stored.shape()));
    decisions.push_back({.source = name, .name = name});
    decisions.back().SetLayout(std::move(plain));
  }
  TFMT_RETURN_IF_ERROR(LeaveOutZeroBiases(folder, decisions));
  TFMT_RETURN_IF_ERROR(NewFolderRuntime(model)->Arrange(decisions, {Loss::kUnloadable}));
  std::erase_if(decisions, std::mem_fn(&Decision::is_left_out));
  for (Decision& decision : decisions) {
    if (decision.origin.parts.empty()) decision.origin.parts = {{decision.source}};
  }
  return decisions;
}

}  // namespace tfmt
