#include "tensor/quantization.h"

#include <cmath>
#include <cstring>

#include "base/status.h"
#include "layout/map_checks.h"
#include "layout/map_edit.h"

namespace tfmt {
namespace {

template <typename T>
absl::StatusOr<Tensor> ScalarTensor(DType dtype, T value) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, {}));
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Empty(layout));
  std::memcpy(tensor.data(), &value, sizeof value);
  return tensor;
}

// `tensor` with unit axes before it, up to axis `first`, and after it, up to `rank`.
absl::StatusOr<Tensor> WithUnitAxes(const Tensor& tensor, int first, int rank) {
  if (tensor.rank() == rank) return tensor;
  IndexMap map = tensor.layout().map();
  for (int axis = 0; axis < first; ++axis) InsertAxis(map, 0, 1);
  while (map.rank() < rank) InsertAxis(map, map.rank(), 1);
  return BareView(tensor, map);
}

absl::Status CheckParameterTypes(const Quantization& q, DType stored) {
  TFMT_RETURN_IF_ERROR(CheckQuantizable(stored, q.zero_points.has_value()));
  if (!IsFloat(q.scales.dtype()) || q.scales.quantization() != nullptr ||
      q.scales.layout().is_encoded()) {
    return Invalid("scales must be plain floats, not ", q.scales.dtype());
  }
  if (!q.zero_points) return absl::OkStatus();
  if (IsFloat(q.zero_points->dtype()) || q.zero_points->quantization() != nullptr) {
    return Invalid("zero points must be plain integers, not ", q.zero_points->dtype());
  }
  if (q.zero_points->shape() != q.scales.shape()) {
    return Invalid("zero points ", q.zero_points->shape(), " and scales ", q.scales.shape(),
                   " differ in shape");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckQuantizable(DType stored, bool zero_points) {
  if (stored == DType::kBool || stored == DType::kF8E8M0 ||
      BitWidth(stored) > (IsFloat(stored) ? 8 : 32)) {
    return Invalid(
        stored,
        " cannot be quantized; use a signed float of up to 8 bits, or an integer of up to 32");
  }
  if (zero_points && IsFloat(stored)) return Invalid(stored, " cannot have zero points");
  return absl::OkStatus();
}

absl::Status CheckScaleDType(DType dtype) {
  if (dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16)
    return absl::OkStatus();
  return Invalid("scale_dtype must be f32, f16 or bf16, not ", dtype);
}

absl::StatusOr<Quantization> Quantization::PerTensor(float scale, int32_t zero_point) {
  if (!std::isfinite(scale) || scale == 0) {
    return Invalid("a scale must be finite and not 0, but is ", double{scale});
  }
  TFMT_ASSIGN_OR_RETURN(Tensor scales, ScalarTensor(DType::kF32, scale));
  Quantization result = {std::move(scales)};
  if (zero_point != 0) {
    TFMT_ASSIGN_OR_RETURN(result.zero_points, ScalarTensor(DType::kS32, zero_point));
  }
  return result;
}

absl::StatusOr<Quantization> Quantization::PowerOfTwo(int exponent) {
  if (exponent < -126 || exponent > 127) {
    return Invalid("the exponent ", exponent, " is outside f32's range of -126 to 127");
  }
  return PerTensor(std::ldexp(1.0F, exponent));
}

absl::StatusOr<Quantization> Quantization::PerAxis(int rank, int axis, const Tensor& scales,
                                                   const std::optional<Tensor>& zero_points) {
  if (rank < 1 || rank > kMaxRank) return Invalid("per-axis scales do not fit rank ", rank);
  TFMT_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, rank));
  if (scales.rank() != 1 || (zero_points && zero_points->rank() != 1)) {
    return Invalid("per-axis scales and zero points must be 1-D");
  }
  TFMT_ASSIGN_OR_RETURN(Tensor along_axis, WithUnitAxes(scales, axis, rank));
  Quantization result = {std::move(along_axis)};
  if (zero_points) {
    TFMT_ASSIGN_OR_RETURN(result.zero_points, WithUnitAxes(*zero_points, axis, rank));
  }
  return result;
}

absl::StatusOr<Tensor> Tensor::WithQuantization(const Quantization& quantization) const {
  TFMT_RETURN_IF_ERROR(CheckParameterTypes(quantization, dtype()));
  auto q = std::make_shared<Quantization>(quantization);
  const int missing = rank() - q->scales.rank();
  if (missing < 0) return Invalid("scales ", q->scales.shape(), " do not fit shape ", shape());
  TFMT_ASSIGN_OR_RETURN(q->scales, WithUnitAxes(q->scales, missing, rank()));
  if (q->groups) {
    TFMT_ASSIGN_OR_RETURN(q->groups->axis, ResolveAxis(q->groups->axis, rank()));
    if (q->groups->size < 1) return Invalid("a group cannot have ", q->groups->size, " elements");
  }
  Tensor result = *this;
  result.quantization_ = q;
  TFMT_RETURN_IF_ERROR(SpreadParameters(q->scales, result).status());
  if (q->zero_points) {
    TFMT_ASSIGN_OR_RETURN(q->zero_points, WithUnitAxes(*q->zero_points, missing, rank()));
    TFMT_RETURN_IF_ERROR(SpreadParameters(*q->zero_points, result).status());
  }
  return result;
}

}  // namespace tfmt
