// The shapes that ComfyUI's files keep in their metadata. A convolution's weight of shape
// (320, 4, 3, 3) has no row that a block of 256 fits. So it is stored as (45, 256), and the key
// "comfy.gguf.orig_shape.NAME" has [320, 4, 3, 3].

#include <algorithm>

#include "io/foreign/gguf/gguf.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

constexpr std::string_view kShapeKeyPrefix = "comfy.gguf.orig_shape.";

// The original shapes as text, by the names of their tensors.
std::map<std::string, std::string> OriginalShapesIn(const TypedMetadata& metadata) {
  std::map<std::string, std::string> shapes;
  for (const auto& [key, value] : metadata.pairs) {
    if (key.starts_with(kShapeKeyPrefix))
      shapes[key.substr(kShapeKeyPrefix.size())] = value.ToString(kMaxRank + 1);
  }
  return shapes;
}

absl::Status GiveOriginalShape(Export& tensor, const std::string& text) {
  const absl::StatusOr<Dims> shape = ParseDims(text);
  if (shape.ok() && DimSpan(*shape) == tensor.layout.shape()) return absl::OkStatus();
  absl::StatusOr<Layout> layout =
      shape.ok() ? Layout::Create(tensor.layout.dtype(), *shape) : shape.status();
  if (!layout.ok() || layout->element_count() != tensor.layout.element_count()) {
    return Invalid("tensor ", Quoted(tensor.name), " of shape ", tensor.layout.shape(),
                   " cannot have the original shape ", Quoted(text), " that its key ",
                   kShapeKeyPrefix, "NAME gives; correct the key in a GGUF copy (--set, --unset)");
  }
  if (tensor.layout.is_encoded()) {
    return Invalid("tensor ", Quoted(tensor.name), " cannot keep its blocks in its original shape ",
                   DimSpan(*shape), "; decode it (--dtype f32)");
  }
  tensor.layout = *std::move(layout);
  return absl::OkStatus();
}

}  // namespace

absl::Status RestoreOriginalShapes(ExportTarget& target, std::vector<Export>& tensors) {
  if (target.type == FileType::kGguf) return absl::OkStatus();
  // An output with no place for metadata has the shapes too, so the input's keys count as well.
  const std::map<std::string, std::string> by_old_name = OriginalShapesIn(target.input_metadata);
  const std::map<std::string, std::string> by_name = OriginalShapesIn(target.metadata);
  std::erase_if(target.metadata.pairs,
                [](const auto& pair) { return pair.first.starts_with(kShapeKeyPrefix); });
  for (Export& tensor : tensors) {
    const auto renamed = target.old_names.find(tensor.name);
    const auto own = by_name.find(tensor.name);
    const auto old =
        by_old_name.find(renamed == target.old_names.end() ? tensor.name : renamed->second);
    if (tensor.unknown != nullptr || (own == by_name.end() && old == by_old_name.end())) continue;
    TFMT_RETURN_IF_ERROR(GiveOriginalShape(tensor, (own != by_name.end() ? own : old)->second));
  }
  return absl::OkStatus();
}

void RenameOriginalShapes(ExportTarget& target) {
  std::map<std::string, std::string> new_keys;
  for (const auto& [name, old_name] : target.old_names)
    new_keys[Cat(kShapeKeyPrefix, old_name)] = Cat(kShapeKeyPrefix, name);
  // A tensor may take the name of one that is left out, whose key must then go.
  std::erase_if(target.metadata.pairs, [&](const auto& pair) {
    return pair.first.starts_with(kShapeKeyPrefix) && !new_keys.contains(pair.first) &&
           target.old_names.contains(pair.first.substr(kShapeKeyPrefix.size()));
  });
  for (auto& [key, value] : target.metadata.pairs) {
    if (const auto found = new_keys.find(key); found != new_keys.end()) key = found->second;
  }
}

}  // namespace tfmt
