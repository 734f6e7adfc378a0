// Going over values in steps, with the terms of their groups. See affine.h.

// Included once per target.
#if defined(TFMT_COMPUTE_KERNELS_AFFINE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TFMT_COMPUTE_KERNELS_AFFINE_INL_H_
#undef TFMT_COMPUTE_KERNELS_AFFINE_INL_H_
#else
#define TFMT_COMPUTE_KERNELS_AFFINE_INL_H_
#endif

#include <algorithm>

#include "compute/kernels/affine.h"
#include "compute/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {

// Calls `step(i, parameter)` for each kAffineStep values from i on. `parameter(p, k)` gives the
// lanes of p for the values from i + k on. kGroup is 1, 16, or kAffineStep for its multiples.
template <int kGroup, typename Visit>
HWY_INLINE void ForEachStep(int64_t group_size, int64_t count, Prefetcher& shared, Visit step) {
  // Reporting after every step would cost as much as a step.
  constexpr int64_t kReport = 8 * kAffineStep;
  Prefetcher prefetcher = shared;
  int64_t group = 0;
  int64_t group_end = group_size;
  for (int64_t i = 0; i < count;) {
    prefetcher.Advance(kReport);
    for (const int64_t end = std::min(i + kReport, count); i < end; i += kAffineStep) {
      step(i, [&](PerGroup p, int k) TFMT_INLINE_LAMBDA {
        if constexpr (kGroup == 1) return hn::LoadU(FloatTag(), p.values + i + k);
        return Splat(p.values[(group + k / kGroup) * p.step]);
      });
      if constexpr (kGroup == kAffineStep) {
        if (i + kAffineStep < group_end) continue;
        group_end += group_size;
      }
      group += kAffineStep / kGroup;
    }
  }
  shared = prefetcher;
}

// The terms of a step. A store could change them, for all that the compiler knows, so they are
// read before any.
template <int kGroup, typename Parameter>
class StepTerms {
 public:
  HWY_INLINE StepTerms(const AffineGroups& groups, Parameter parameter)
      : groups_(groups), parameter_(parameter) {
    TFMT_UNROLL for (int half = 0; half < 2 && kGroup > 1; ++half) {
      scale_[half] = parameter(groups.scale, 16 * half);
      zero_[half] = parameter(groups.zero, 16 * half);
      offset_[half] = parameter(groups.offset, 16 * half);
    }
  }

  // For the values from k on.
  HWY_INLINE Floats scale(int k) const {
    return kGroup == 1 ? parameter_(groups_.scale, k) : scale_[k / 16];
  }
  HWY_INLINE Floats zero(int k) const {
    return kGroup == 1 ? parameter_(groups_.zero, k) : zero_[k / 16];
  }
  HWY_INLINE Floats offset(int k) const {
    return kGroup == 1 ? parameter_(groups_.offset, k) : offset_[k / 16];
  }

  template <bool kOffsets>
  HWY_INLINE Floats Value(Floats code, int k) const {
    const Floats product = (code - zero(k)) * scale(k);
    return kOffsets ? product + offset(k) : product;
  }

 private:
  const AffineGroups& groups_;
  Parameter parameter_;
  Floats scale_[2];
  Floats zero_[2];
  Floats offset_[2];
};

}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TFMT_COMPUTE_KERNELS_AFFINE_INL_H_
