// The kernels of affine.h that turn values into codes.

#include <cassert>

#include "compute/kernels/affine.h"
#include "compute/kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/affine_encode.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/kernels/affine-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

template <Encoding::Rounding kRounding, int kGroup>
void Encode(const float* values, const AffineGroups& shared, float highest, uint8_t* codes,
            int64_t count, Prefetcher& prefetcher) {
  constexpr int kVectors =
      kVectorsPerStore<uint8_t> * kFloatLanes <= kAffineStep ? kVectorsPerStore<uint8_t> : 1;
  const AffineGroups groups = shared;
  ForEachStep<kGroup>(
      groups.size, count, prefetcher, [&](int64_t i, auto parameter) TFMT_INLINE_LAMBDA {
        const StepTerms<kGroup, decltype(parameter)> terms(groups, parameter);
        const auto code = [&](int k) TFMT_INLINE_LAMBDA {
          const Floats value =
              LoadLanes(FloatTag(), reinterpret_cast<const uint8_t*>(values), i + k);
          Floats x = (value - terms.offset(k)) * terms.scale(k);
          const Floats zero = terms.zero(k);
          if constexpr (kRounding == Encoding::Rounding::kHalfUp) {
            x = x + (zero + Splat(0.5F));
          } else if constexpr (kRounding == Encoding::Rounding::kHalfAway) {
            x = hn::Trunc(x + hn::CopySignToAbs(Splat(0x1.fffffep-2F), x)) + zero;
          } else {
            x = RoundEven(x + zero);
          }
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
          // Here NaN and overflow convert to the lowest int, which a store of bytes saturates.
          return Ints{TFMT_X86(cvttps_epi32)(Lesser(Splat(highest), x).raw)};
#else
      return hn::ConvertTo(IntTag(), Lesser(Greater(x, Splat(0.0F)), Splat(highest)));
#endif
        };
#pragma GCC unroll 2
        for (int k = 0; k < kAffineStep; k += kVectors * kFloatLanes) {
          Ints lanes[kVectors];
          TFMT_UNROLL for (int v = 0; v < kVectors; ++v) lanes[v] = code(k + v * kFloatLanes);
#if HWY_TARGET == HWY_AVX3
          const hn::Rebind<uint8_t, IntTag> d;
          StoreLanes(hn::DemoteTo(d, lanes[0]), d, codes, i + k);
#else
      StoreInts<uint8_t>(lanes, codes, i + k);
#endif
        }
      });
}

template <Encoding::Rounding kRounding>
EncodeKernel PickEncodeByGroup(int64_t size) {
  return size == 1    ? Encode<kRounding, 1>
         : size == 16 ? Encode<kRounding, 16>
                      : Encode<kRounding, kAffineStep>;
}

EncodeKernel PickEncode(Encoding::Rounding rounding, int64_t size) {
  using enum Encoding::Rounding;
  return rounding == kHalfUp     ? PickEncodeByGroup<kHalfUp>(size)
         : rounding == kHalfAway ? PickEncodeByGroup<kHalfAway>(size)
                                 : PickEncodeByGroup<kHalfEven>(size);
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

EncodeKernel AffineEncodeKernel(Encoding::Rounding rounding, int64_t group_size) {
  assert(IsAffineGroup(group_size));
  return TFMT_DISPATCH(PickEncode)(rounding, group_size);
}

}  // namespace tfmt
#endif
