#include "interop/onednn/support.h"

#include "formats/tag.h"
#include "layout/map_edit.h"

namespace tfmt::onednn {

absl::StatusOr<DataType> ToDataType(DType dtype) {
  for (const auto& [ours, theirs] : DataTypes()) {
    if (ours == dtype) return theirs;
  }
  return absl::UnimplementedError(Cat("this oneDNN has no dtype ", dtype));
}

absl::StatusOr<DType> FromDataType(DataType type) {
  for (const auto& [ours, theirs] : DataTypes()) {
    if (theirs == type) return ours;
  }
  return absl::UnimplementedError(Cat("tfmt lacks oneDNN's data type ", static_cast<int>(type)));
}

std::optional<Layout> Reshaped(const Layout& layout, DimSpan shape) {
  if (layout.shape() == shape) return layout;
  const absl::StatusOr<Layout> plain = Layout::Create(layout.dtype(), shape);
  if (!plain.ok() || plain->element_count() != layout.element_count()) return std::nullopt;
  if (layout.element_count() == 0) return *plain;
  const std::optional<IndexMap> map = ReshapeMap(layout.map(), shape);
  if (!map) return std::nullopt;
  const std::optional<Tag> tag = TagOfDigits(*map);
  const absl::StatusOr<Layout> reshaped = Layout::FromMap(
      layout.dtype(), *map, tag ? FormatOfTag(*tag) : Format(), layout.owns_padding());
  if (!reshaped.ok() || reshaped->padded_element_count() != layout.padded_element_count()) {
    return std::nullopt;
  }
  return *reshaped;
}

const dnnl::engine& CpuEngine() {
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

}  // namespace tfmt::onednn
