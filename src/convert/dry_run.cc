// Showing a conversion's decisions, and the size of its output, without writing.

#include <unistd.h>

#include "convert/archive_plan.h"
#include "convert/conversion.h"
#include "convert/notes.h"
#include "io/archive/internals.h"

namespace tfmt {

absl::StatusOr<ConversionPlan> Conversion::Plan() const {
  ConversionPlan plan = {.notes = notes_};
  for (const Decision& decision : decisions_) {
    const std::string source(decision.source);
    if (decision.is_left_out()) {
      plan.left_out.push_back({source, ReasonFor(decision)});
      continue;
    }
    const Catalog::Entry& entry = ArchiveInternals::EntryOf(input(), source);
    TFMT_ASSIGN_OR_RETURN(const std::vector<Layout> parameters, OutputParameters(entry, decision));
    int64_t bytes = 0;
    for (const auto& layout : decision.layouts) bytes += layout->size_bytes();
    for (const Layout& layout : parameters) bytes += layout.size_bytes();
    const Layout& layout = decision.layout();
    const std::optional<UnknownArray>& unknown = entry.attributes().unknown;
    plan.tensors.push_back({decision.name, source, unknown ? unknown->dtype : Cat(layout.dtype()),
                            unknown ? unknown->shape : layout.map().shape, layout.format(), bytes,
                            ReasonFor(decision)});
  }
  const std::string folder = DirectoryOf(SaveTarget(target_.path));
  if (target_.type != FileType::kFolder && access(folder.c_str(), W_OK) != 0)
    return SystemError("write", target_.path, errno);
  TFMT_ASSIGN_OR_RETURN(plan.total_bytes,
                        target_.type == FileType::kTfmt
                            ? ArchiveBytes(input(), decisions_, requantize_, target_)
                            : CheckExports(target_, Exports()));
  return plan;
}

}  // namespace tfmt
