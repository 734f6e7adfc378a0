#include "base/status.h"
#include "graph/ir/storage.h"
#include "tfmt/reorder.h"

namespace tfmt::graph {

absl::StatusOr<Graph> GraphIn(
    const Archive& archive, const std::string& path,
    const std::function<absl::StatusOr<Tensor>(const std::string&)>& get) {
  if (!archive.Contains(kGraphTensor))
    return Invalid(Quoted(path), " holds tensors but no graph; 'tfmt optimize' writes one");
  TFMT_ASSIGN_OR_RETURN(const Tensor stored, get(kGraphTensor));
  TFMT_ASSIGN_OR_RETURN(const Tensor text, To(stored, Format(), DType::kU8));
  absl::Status reading;  // These errors name the file themselves.
  absl::StatusOr<Graph> graph = ParseGraph(
      {static_cast<const char*>(text.data()), static_cast<size_t>(text.layout().element_count())},
      [&](const std::string& name) {
        absl::StatusOr<Tensor> tensor = get(name);
        reading.Update(tensor.status());
        return tensor;
      });
  TFMT_RETURN_IF_ERROR(reading);
  return Within(Cat("the graph in ", Quoted(path)), std::move(graph));
}

}  // namespace tfmt::graph
