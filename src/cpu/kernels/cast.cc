// The casts that do not go through f32 lanes.

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "cpu/kernels/dispatch.h"
#include "cpu/kernels/native_type.h"
#include "cpu/kernels/sweep.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/cast.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

template <typename From, typename To>
HWY_INLINE To Saturated(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<To>) {
    return static_cast<To>(value);
  } else if constexpr (std::is_floating_point_v<From>) {
    const From whole = std::nearbyint(value);
    if (whole >= static_cast<From>(Limits::max())) return Limits::max();
    if (whole <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(value) ? 0 : static_cast<To>(whole);
  } else {
    if (std::cmp_greater(value, Limits::max())) return Limits::max();
    return std::cmp_less(value, Limits::min()) ? Limits::min() : static_cast<To>(value);
  }
}

template <typename From>
HWY_INLINE float RoundedToOdd(From value) {
  if constexpr (std::is_integral_v<From>) {
    // First to odd in 53 bits, which a double holds.
    constexpr From kLow = 0x7FF;
    if (std::cmp_greater(value, int64_t{1} << 53) || std::cmp_less(value, -(int64_t{1} << 53))) {
      value = (value | ((value & kLow) + kLow)) & ~kLow;
    }
    return RoundedToOdd(static_cast<double>(value));
  } else {
    const auto nearest = static_cast<float>(value);
    auto bits = std::bit_cast<uint32_t>(nearest);
    bits -= std::abs(nearest) > std::abs(value) ? 1 : 0;
    bits |= nearest != value ? 1 : 0;
    return std::bit_cast<float>(bits);
  }
}

template <typename From, typename To, To (*kConvert)(From)>
void CastEach(const uint8_t* a, const uint8_t* /*b*/, const uint8_t* /*c*/, uint8_t* out,
              int64_t count) {
  count &= -kSweepGrain;  // It is a multiple already; saying so spares the compiler a tail.
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) StoreOne(kConvert(LoadOne<From>(a, i)), out, i);
}

SweepKernel PickCast(DType from, DType to) {
  return ForNativeType(from, [to]<typename From>(From /*from*/) {
    return ForNativeType(to, []<typename To>(To /*to*/) -> SweepKernel {
      // Lanes cannot hold the wide types, and would be slow from one kind of byte to the other.
      constexpr bool kWide = sizeof(From) >= 4 && sizeof(To) >= 4;
      if constexpr ((kWide || sizeof(From) + sizeof(To) == 2) && !std::is_same_v<From, To>) {
        return CastEach<From, To, Saturated<From, To>>;
      } else {
        return nullptr;
      }
    });
  });
}

SweepKernel PickOddCast(DType from) {
  return ForNativeType(from, []<typename From>(From /*from*/) -> SweepKernel {
    if constexpr (sizeof(From) == 8 || std::is_same_v<From, uint32_t>) {
      return CastEach<From, float, RoundedToOdd<From>>;
    } else {
      return nullptr;
    }
  });
}

void Mask(const uint8_t* a, const uint8_t* b, const uint8_t* /*c*/, uint8_t* out, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = a[i] & b[i];
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

SweepKernel CastKernel(DType from, DType to) { return TFMT_DISPATCH(PickCast)(from, to); }
SweepKernel OddCastKernel(DType from) { return TFMT_DISPATCH(PickOddCast)(from); }
SweepKernel MaskKernel() { return TFMT_DISPATCH(Mask); }

}  // namespace tfmt
#endif
