#include "interop/plain.h"

#include "base/status.h"
#include "layout/axis_map.h"
#include "tfmt/reorder.h"

namespace tfmt {

std::optional<Dims> PlainStrides(const Tensor& tensor) {
  const IndexMap& map = tensor.layout().map();
  if (tensor.quantization() != nullptr || BitWidth(tensor.dtype()) < 8 || map.swizzle != nullptr ||
      tensor.layout().is_encoded()) {
    return std::nullopt;
  }
  Dims strides = map.Strides();
  for (int axis = 0; axis < map.rank(); ++axis) {
    strides[axis] = std::abs(strides[axis]);
    if (map.shape[axis] == 1 || tensor.layout().element_count() == 0) continue;
    const AxisMap simplest = AxisMap::Of(map, axis, map.shape[axis]);
    if (!simplest.linear()) return std::nullopt;
    strides[axis] = simplest.stride();
  }
  return strides;
}

absl::StatusOr<Tensor> PlainCopy(const Tensor& tensor) {
  DType dtype = tensor.dtype();
  if (BitWidth(dtype) < 8) dtype = IsSigned(dtype) ? DType::kS8 : DType::kU8;
  if (tensor.quantization() != nullptr || tensor.dtype() == DType::kF4E2M1) dtype = DType::kF32;
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, tensor.shape()));
  TFMT_ASSIGN_OR_RETURN(Tensor copy, Tensor::Empty(layout));
  TFMT_RETURN_IF_ERROR(Reorder(tensor, copy));
  return copy;
}

absl::StatusOr<Tensor> WrapStrided(DType dtype, DimSpan shape, DimSpan strides, void* first) {
  TFMT_ASSIGN_OR_RETURN(Layout layout, Layout::Create(dtype, shape, {}, strides));
  const Span span = layout.span();
  if (span.low_elem != 0) {
    TFMT_ASSIGN_OR_RETURN(layout, Layout::Create(dtype, shape, {}, strides, -span.low_elem));
  }
  if (first == nullptr && span.high_byte > 0) return Invalid("the tensor's data is null");
  return Tensor::Wrap(layout, Storage::Borrow(static_cast<std::byte*>(first) + span.low_byte,
                                              span.high_byte - span.low_byte));
}

}  // namespace tfmt
