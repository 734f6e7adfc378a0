#include "tfmt/quantize.h"

#include <cmath>
#include <limits>

#include "compute/program.h"
#include "core/arithmetic.h"
#include "core/map_checks.h"
#include "core/quantization.h"
#include "core/status.h"
#include "tfmt/reduce.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

using Reducer = absl::StatusOr<Tensor> (*)(const Expr&, const ReduceOptions&);

// Reduces the groups of `size` indices in [start, stop) along `axis` into those places of `result`.
absl::Status ReduceGroups(Reducer reduce, const Tensor& source, int axis, int64_t start,
                          int64_t stop, int64_t size, int64_t first_group, const Tensor& result) {
  if (start == stop) return absl::OkStatus();
  const int64_t groups = (stop - start) / size;
  Dims shape(source.shape().begin(), source.shape().end());
  shape[axis] = groups;
  shape.insert(shape.begin() + axis + 1, size);
  TFMT_ASSIGN_OR_RETURN(const Tensor part, Slice(source, axis, start, stop));
  TFMT_ASSIGN_OR_RETURN(const Tensor split, Reshape(part, shape));
  TFMT_ASSIGN_OR_RETURN(const Tensor found, reduce(split, {.axes = std::vector{axis + 1}}));
  TFMT_ASSIGN_OR_RETURN(const Tensor place, Slice(result, axis, first_group, first_group + groups));
  return Reorder(found, place);
}

// The least or greatest value that each scale covers, as row-major f32.
absl::StatusOr<Tensor> Extremes(Reducer reduce, const Tensor& source,
                                const QuantizeOptions& options) {
  Dims shape(source.rank(), 1);
  std::vector<int> reduced;
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (options.group_size || axis == options.axis) {
      shape[axis] =
          CeilDiv(source.shape()[axis], axis == options.axis ? options.group_size.value_or(1) : 1);
    } else {
      reduced.push_back(axis);
    }
  }
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kF32, shape));
  TFMT_ASSIGN_OR_RETURN(const Tensor result, Tensor::Zeros(layout));
  if (source.layout().element_count() == 0) return result;
  if (!options.group_size) {
    TFMT_ASSIGN_OR_RETURN(const Tensor found, reduce(source, {reduced, true}));
    TFMT_RETURN_IF_ERROR(Reorder(found, result));
    return result;
  }
  const int axis = *options.axis;
  const int64_t size = *options.group_size;
  const int64_t extent = source.shape()[axis];
  const int64_t whole = extent / size * size;
  TFMT_RETURN_IF_ERROR(ReduceGroups(reduce, source, axis, 0, whole, size, 0, result));
  TFMT_RETURN_IF_ERROR(
      ReduceGroups(reduce, source, axis, whole, extent, extent - whole, whole / size, result));
  return result;
}

struct Parameters {
  float scale;
  float zero_point;
};

// `low` <= 0 <= `high` are to fit between the stored values `bottom` and `top`.
Parameters Choose(double low, double high, double bottom, double top, ScaleRule rule) {
  const double centre = bottom == 0 ? (top + 1) / 2 : 0;
  double scale = rule == ScaleRule::kAsymmetric ? (high - low) / (top - bottom)
                                                : std::max(-low, high) / (top - centre);
  // Any scale serves values that are all 0.
  scale = scale == 0 ? 1 : std::max<double>(scale, std::numeric_limits<float>::min());
  if (rule == ScaleRule::kPowerOfTwo) scale = std::exp2(std::ceil(std::log2(scale)));
  const double zero_point =
      rule == ScaleRule::kAsymmetric ? std::rint(bottom - low / scale) : centre;
  return {static_cast<float>(scale), static_cast<float>(zero_point)};
}

// `value` rounded to `dtype`, which saturates.
double RoundedTo(DType dtype, double value) {
  uint64_t stored = 0;
  CastElement(&value, DType::kF64, &stored, dtype);
  CastElement(&stored, dtype, &value, DType::kF64);
  return value;
}

// Near the ends of f32, a value may round to a stored number whose real value overflows. This
// lowers the scale until that of `extreme` does not.
void KeepFinite(float extreme, DType dtype, Parameters& chosen) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  while (std::abs(extreme) > kLargest / 4) {
    const float quotient = extreme / chosen.scale;
    const float stored = IsFloat(dtype) ? quotient : std::rint(quotient) + chosen.zero_point;
    const float steps = std::abs(static_cast<float>(RoundedTo(dtype, stored)) - chosen.zero_point);
    if (std::isfinite(steps * chosen.scale)) return;
    chosen.scale = std::min(std::nextafter(chosen.scale, 0.F), kLargest / steps);
  }
}

}  // namespace

absl::StatusOr<Quantization> ChooseQuantization(const Tensor& source, DType dtype,
                                                const QuantizeOptions& options) {
  TFMT_RETURN_IF_ERROR(CheckQuantizable(dtype, options.scale == ScaleRule::kAsymmetric));
  QuantizeOptions resolved = options;
  if (options.axis || options.group_size) {
    TFMT_ASSIGN_OR_RETURN(
        resolved.axis,
        ResolveAxis(options.axis.value_or(source.rank() > 1 ? 1 : 0), source.rank()));
  }
  if (options.group_size.value_or(1) < 1) return Invalid("groups need a size of 1 or more");
  TFMT_ASSIGN_OR_RETURN(const Tensor lows, Extremes(Min, source, resolved));
  TFMT_ASSIGN_OR_RETURN(const Tensor highs, Extremes(Max, source, resolved));
  const double bottom = RoundedTo(dtype, -INFINITY);
  const double top = RoundedTo(dtype, INFINITY);
  // The two tensors become the zero points and the scales.
  auto* low = static_cast<float*>(lows.data());
  auto* high = static_cast<float*>(highs.data());
  for (int64_t i = 0; i < lows.layout().element_count(); ++i) {
    if (!std::isfinite(low[i]) || !std::isfinite(high[i])) {
      return Invalid("a tensor with NaN or infinite values cannot be quantized");
    }
    Parameters chosen =
        Choose(std::min(low[i], 0.F), std::max(high[i], 0.F), bottom, top, options.scale);
    for (const float extreme : {low[i], high[i]}) KeepFinite(extreme, dtype, chosen);
    high[i] = chosen.scale;
    low[i] = chosen.zero_point;
  }
  Quantization quantization = {highs};
  if (options.scale == ScaleRule::kAsymmetric || bottom == 0) {
    TFMT_ASSIGN_OR_RETURN(quantization.zero_points, To(lows, Format(), dtype));
  }
  if (options.group_size) quantization.groups = {*resolved.axis, *options.group_size};
  return quantization;
}

absl::StatusOr<Tensor> Quantize(const Tensor& source, Format format, DType dtype,
                                const QuantizeOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, source.shape(), format));
  TFMT_ASSIGN_OR_RETURN(const Quantization chosen, ChooseQuantization(source, dtype, options));
  TFMT_ASSIGN_OR_RETURN(Tensor result, Tensor::Empty(layout));
  TFMT_ASSIGN_OR_RETURN(result, result.WithQuantization(chosen));
  TFMT_RETURN_IF_ERROR(Reorder(source, result));
  if (source.compute_dtype() != source.dtype()) {
    result = result.WithComputeDType(source.compute_dtype());
  }
  return result.WithAxisNames(source.axis_names());
}

}  // namespace tfmt
