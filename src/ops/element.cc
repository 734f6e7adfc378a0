#include "tfmt/element.h"

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/kernels/one_element.h"
#include "layout/map_checks.h"
#include "tensor/host.h"
#include "tensor/quantization.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

absl::StatusOr<Dims> ResolveIndex(const Tensor& tensor, DimSpan index) {
  Dims resolved(index.begin(), index.end());
  for (int axis = 0; axis < std::min<int64_t>(tensor.rank(), std::ssize(index)); ++axis) {
    if (index[axis] < 0 && index[axis] >= -tensor.shape()[axis])
      resolved[axis] += tensor.shape()[axis];
  }
  TFMT_RETURN_IF_ERROR(tensor.layout().is_encoded() ? CheckIndex(resolved, tensor.shape(), "shape")
                                                    : tensor.layout().OffsetOf(resolved).status());
  return resolved;
}

absl::StatusOr<Dims> IndexOfFlat(const Tensor& tensor, int64_t flat) {
  const int64_t count = tensor.layout().element_count();
  return tensor.layout().IndexOfFlat(flat < 0 && flat >= -count ? flat + count : flat);
}

// The 0-d view of one element.
absl::StatusOr<Tensor> ElementView(const Tensor& tensor, DimSpan index) {
  if (tensor.layout().is_encoded()) {
    absl::StatusOr<Tensor> view = tensor;
    for (size_t axis = 0; axis < index.size() && view.ok(); ++axis)
      view = Select(*view, 0, index[axis]);
    return view;
  }
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(tensor.dtype(), {}, Format(), {},
                                                            tensor.layout().map().OffsetOf(index)));
  TFMT_ASSIGN_OR_RETURN(const Tensor view, Tensor::Wrap(layout, tensor.storage()));
  const Quantization* quantization = tensor.quantization();
  if (quantization == nullptr) return view;
  const auto parameter = [&](const Tensor& parameters) -> absl::StatusOr<Tensor> {
    TFMT_ASSIGN_OR_RETURN(const Tensor spread, SpreadParameters(parameters, tensor));
    return ElementView(spread, index);
  };
  TFMT_ASSIGN_OR_RETURN(Tensor scale, parameter(quantization->scales));
  Quantization own = {std::move(scale)};
  if (quantization->zero_points) {
    TFMT_ASSIGN_OR_RETURN(own.zero_points, parameter(*quantization->zero_points));
  }
  return view.WithQuantization(own);
}

template <typename T>
constexpr DType kElementType = std::is_same_v<T, double>    ? DType::kF64
                               : std::is_same_v<T, int64_t> ? DType::kS64
                               : std::is_same_v<T, bool>    ? DType::kBool
                                                            : DType::kU64;

}  // namespace

template <typename T>
absl::StatusOr<T> GetElement(const Tensor& tensor, DimSpan index) {
  TFMT_ASSIGN_OR_RETURN(const Dims resolved, ResolveIndex(tensor, index));
  if (tensor.quantization() != nullptr || tensor.layout().is_encoded()) {
    TFMT_ASSIGN_OR_RETURN(const Tensor view, ElementView(tensor, resolved));
    TFMT_ASSIGN_OR_RETURN(const Tensor real, Evaluate(view));
    return GetElement<T>(real, {});
  }
  TFMT_RETURN_IF_ERROR(CheckHost(tensor.storage()));
  const int bits = BitWidth(tensor.dtype());
  const int64_t offset = tensor.layout().map().OffsetOf(resolved);
  const std::byte* element = tensor.storage().data + FloorBytes(offset, bits);
  if (tensor.dtype() == DType::kBool) return static_cast<T>(*element != std::byte{0});
  const std::byte nibble = *element >> (offset % 2 * 4);
  T value = {};
  CastElement(bits < 8 ? &nibble : element, tensor.dtype(), &value, kElementType<T>);
  return value;
}

template <typename T>
absl::StatusOr<T> GetFlat(const Tensor& tensor, int64_t flat) {
  TFMT_ASSIGN_OR_RETURN(const Dims index, IndexOfFlat(tensor, flat));
  return GetElement<T>(tensor, index);
}

template absl::StatusOr<double> GetElement(const Tensor&, DimSpan);
template absl::StatusOr<int64_t> GetElement(const Tensor&, DimSpan);
template absl::StatusOr<uint64_t> GetElement(const Tensor&, DimSpan);
template absl::StatusOr<bool> GetElement(const Tensor&, DimSpan);
template absl::StatusOr<double> GetFlat(const Tensor&, int64_t);
template absl::StatusOr<int64_t> GetFlat(const Tensor&, int64_t);
template absl::StatusOr<uint64_t> GetFlat(const Tensor&, int64_t);
template absl::StatusOr<bool> GetFlat(const Tensor&, int64_t);

absl::Status SetElement(const Tensor& tensor, DimSpan index, const Expr& value) {
  TFMT_ASSIGN_OR_RETURN(const Dims resolved, ResolveIndex(tensor, index));
  TFMT_ASSIGN_OR_RETURN(const Tensor view, ElementView(tensor, resolved));
  return Evaluate(value, view);
}

absl::Status SetFlat(const Tensor& tensor, int64_t flat, const Expr& value) {
  TFMT_ASSIGN_OR_RETURN(const Dims index, IndexOfFlat(tensor, flat));
  return SetElement(tensor, index, value);
}

}  // namespace tfmt
