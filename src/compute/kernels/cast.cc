// Casts. The common dtypes have a kernel per pair; the others meet in f32.

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "compute/kernels/dispatch.h"
#include "compute/kernels/native_type.h"
#include "compute/kernels/step.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/cast.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

using enum DType;

// bf16 holds every 8-bit integer, so nothing is rounded.
struct ExactBF16 {
  using Stored = int16_t;
  static HWY_INLINE Ints Encode(Floats v) { return hn::ShiftRight<16>(BitsOf(v)); }
};

template <DType kFrom, DType kTo>
void CastLanes(const uint8_t* a, const uint8_t* /*b*/, const uint8_t* /*c*/, uint8_t* out,
               int64_t count) {
  constexpr bool kExact = kTo == kBF16 && (kFrom == kS8 || kFrom == kU8);
  StoreEach<std::conditional_t<kExact, ExactBF16, Lanes<kTo>>>(
      [a](int64_t i) HWY_ATTR { return Lanes<kFrom>::Load(a, i); }, out, count);
}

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
  count &= -kStepGrain;  // It is a multiple already; saying so spares the compiler a tail.
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) StoreOne(kConvert(LoadOne<From>(a, i)), out, i);
}

template <DType... kTypes>
struct Family {
  // Returns `pick(constant)` for the one of the family that is `dtype`, or null.
  template <typename Pick>
  static StepKernel For(DType dtype, Pick pick) {
    StepKernel kernel = nullptr;
    ((kernel = dtype == kTypes ? pick(std::integral_constant<DType, kTypes>()) : kernel), ...);
    return kernel;
  }
};

using Common = Family<kF32, kF16, kBF16, kS32, kS8, kU8>;
using Rare = Family<kBool, kU4, kS4, kU16, kS16, kF8E4M3, kF8E5M2, kF8E4M3FNUZ, kF8E5M2FNUZ,
                    kF8E8M0, kF4E2M1>;

StepKernel CommonCast(DType from, DType to) {
  return Common::For(from, [to]<typename From>(From /*from*/) {
    return Common::For(to, []<typename To>(To /*to*/) -> StepKernel {
      if constexpr (From::value == To::value) {
        return nullptr;
      } else if constexpr (From::value == kS8 && To::value == kU8) {
        return CastEach<int8_t, uint8_t, Saturated<int8_t, uint8_t>>;
      } else if constexpr (From::value == kU8 && To::value == kS8) {
        return CastEach<uint8_t, int8_t, Saturated<uint8_t, int8_t>>;
      } else {
        return CastLanes<From::value, To::value>;
      }
    });
  });
}

// Between the types of 32 bits and more, which f32 cannot all hold.
StepKernel WideCast(DType from, DType to) {
  return ForNativeType(from, [to]<typename From>(From /*from*/) {
    return ForNativeType(to, []<typename To>(To /*to*/) -> StepKernel {
      if constexpr (sizeof(From) < 4 || sizeof(To) < 4 || std::is_same_v<From, To>) {
        return nullptr;
      } else {
        return CastEach<From, To, Saturated<From, To>>;
      }
    });
  });
}

StepKernel PickToF32(DType from) {
  if (const StepKernel kernel = CommonCast(from, kF32)) return kernel;
  const StepKernel rare = Rare::For(from, []<typename From>(From /*from*/) -> StepKernel {
    return CastLanes<From::value, kF32>;
  });
  if (rare != nullptr) return rare;
  return ForNativeType(from, []<typename From>(From /*from*/) -> StepKernel {
    if constexpr (sizeof(From) == 8 || std::is_same_v<From, uint32_t>) {
      return CastEach<From, float, RoundedToOdd<From>>;
    } else {
      return nullptr;
    }
  });
}

StepKernel PickCast(DType from, DType to) {
  // From s32, lanes are rounded to odd, which is not the nearest f32.
  const StepKernel common = from == kS32 && to == kF32 ? nullptr : CommonCast(from, to);
  if (common != nullptr) return common;
  if (const StepKernel wide = WideCast(from, to)) return wide;
  if (to == kF32) return PickToF32(from);
  if (from != kF32) return nullptr;
  return Rare::For(to,
                   []<typename To>(To /*to*/) -> StepKernel { return CastLanes<kF32, To::value>; });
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

StepKernel CastKernel(DType from, DType to) { return TFMT_DISPATCH(PickCast)(from, to); }
StepKernel CastToF32Kernel(DType from) { return TFMT_DISPATCH(PickToF32)(from); }
StepKernel MaskKernel() { return TFMT_DISPATCH(Mask); }

}  // namespace tfmt
#endif
