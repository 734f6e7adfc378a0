#include "ops/scale_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/status.h"
#include "cpu/kernels/one_element.h"

namespace tfmt {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();

struct Parameters {
  float scale;
  float zero_point;
};

// The least f16 or bf16 that is not below `scale`, if the dtype had no largest value.
inline double RoundedUp(double scale, DType dtype) {
  const int last_bit =
      dtype == DType::kF16 ? std::max(std::ilogb(scale), -14) - 10 : std::ilogb(scale) - 7;
  return std::ldexp(std::ceil(std::ldexp(scale, -last_bit)), last_bit);
}

// `low` <= 0 <= `high` are to fit between the stored values `bottom` and `top`.
inline Parameters Fit(double low, double high, double bottom, double top, ScaleRule rule,
                      DType scales = DType::kF32) {
  const double centre = bottom == 0 ? (top + 1) / 2 : 0;
  double scale = rule == ScaleRule::kAsymmetric ? (high - low) / (top - bottom)
                                                : std::max(-low, high) / (top - centre);
  // Any scale serves values that are all 0.
  scale = scale == 0 ? 1 : std::max<double>(scale, std::numeric_limits<float>::min());
  if (rule == ScaleRule::kPowerOfTwo) scale = std::exp2(std::ceil(std::log2(scale)));
  if (scales != DType::kF32) scale = RoundedUp(scale, scales);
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
  while (std::abs(extreme) > kLargest / 4) {
    const float quotient = extreme / chosen.scale;
    const float stored = IsFloat(dtype) ? quotient : std::rint(quotient) + chosen.zero_point;
    const float steps = std::abs(static_cast<float>(RoundedTo(dtype, stored)) - chosen.zero_point);
    if (std::isfinite(steps * chosen.scale)) return;
    chosen.scale = std::min(std::nextafter(chosen.scale, 0.F), kLargest / steps);
  }
}

}  // namespace

ScaleChooser::ScaleChooser(DType stored, ScaleRule rule, DType scales)
    : stored_(stored),
      rule_(rule),
      scales_(scales),
      bottom_(RoundedTo(stored, -INFINITY)),
      top_(RoundedTo(stored, INFINITY)) {}

absl::Status ScaleChooser::Choose(float* lows, float* highs, int64_t count) const {
  const double bottom = bottom_;
  const double top = top_;
  int unusual = rule_ == ScaleRule::kSymmetric && scales_ == DType::kF32 ? 0 : 1;
#pragma omp simd reduction(| : unusual)
  for (int64_t i = 0; i < count; ++i) unusual |= highs[i] <= kLargest / 4 ? 0 : 1;
  if (unusual == 0) {
    // The same as the loop below, in a form that the compiler vectorizes.
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      highs[i] = Fit(0, highs[i], bottom, top, ScaleRule::kSymmetric).scale;
    if (has_zero_points()) std::fill_n(lows, count, Fit(0, 0, bottom, top, rule_).zero_point);
    return absl::OkStatus();
  }
  for (int64_t i = 0; i < count; ++i) {
    const float high = highs[i];
    const float low = needs_both_ends() ? lows[i] : -high;
    if (!std::isfinite(low) || !std::isfinite(high)) {
      return Invalid("a tensor with NaN or infinite values cannot be quantized");
    }
    Parameters chosen = Fit(std::min(low, 0.F), std::max(high, 0.F), bottom, top, rule_, scales_);
    if (scales_ != DType::kF32 &&
        (std::max(-low, high) > kLargest / 4 || (scales_ == DType::kF16 && chosen.scale > 65504))) {
      return Invalid("values of size ", double{std::max(-low, high)},
                     " are too large for scales of ", scales_, "; use f32 scales");
    }
    for (const float extreme : {low, high}) KeepFinite(extreme, stored_, chosen);
    highs[i] = chosen.scale;
    if (has_zero_points()) lows[i] = chosen.zero_point;
  }
  return absl::OkStatus();
}

}  // namespace tfmt
