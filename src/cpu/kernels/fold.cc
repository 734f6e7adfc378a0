#include "cpu/kernels/fold.h"

#include <algorithm>

#include "cpu/kernels/dispatch.h"
#include "cpu/kernels/native_type.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/fold.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/codecs-inl.h"
#include "cpu/kernels/ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

// A fold goes down this many rows before it moves on, so that it reads few places at a time.
constexpr int64_t kBandRows = 8;

// A Folder has the types Value and Total, and a Pack of kFoldLanes totals with these functions:
//   Read     a lane_set from values;
//   Tail     the same, of which all but the last `count` may have been folded already;
//   Join     two packs, lane by lane;
//   Collapse a lane_set into one total, by joining lane i with lane i + 8, then i + 4, and so on.

// For the dtypes that f32 lanes hold.
template <FoldOp kOp, DType kType>
struct LaneFolder {
  static constexpr bool kSums = kOp == FoldOp::kSum;
  using Value = typename Codec<kType>::Stored;
  using Total = std::conditional_t<kSums, double, float>;
  using D = hn::CappedTag<Total, kFoldLanes>;
  static constexpr int kLanes = hn::MaxLanes(D());
  static constexpr int kCount = kFoldLanes / kLanes;
  struct LaneSet {
    // Highway's NEON vectors can only be made by a function that is compiled for that target.
    HWY_INLINE LaneSet() {}
    hn::Vec<D> v[kCount];
  };

  template <class V>
  static HWY_INLINE V JoinLanes(V total, V value) {
    if constexpr (kSums) {
      return total + value;
    } else if constexpr (kOp == FoldOp::kLargestSize) {
      // As integers, sizes keep their order, and NaN is the largest.
      const hn::RebindToSigned<hn::DFromV<V>> d;
      return hn::BitCast(hn::DFromV<V>(), hn::Max(hn::BitCast(d, total), hn::BitCast(d, value)));
    } else {
      return KeepNan(value, kOp == FoldOp::kMin ? Lesser(value, total) : Greater(value, total));
    }
  }

  static HWY_INLINE LaneSet Read(const uint8_t* at) {
    LaneSet lane_set;
    TFMT_UNROLL for (int k = 0; k < kCount; ++k) {
      const uint8_t* own = at + k * kLanes * sizeof(Value);
      if constexpr (!kSums) {
        lane_set.v[k] = LoadFloats<kType>(own);
        if constexpr (kOp == FoldOp::kLargestSize) lane_set.v[k] = hn::Abs(lane_set.v[k]);
      } else if constexpr (kType == DType::kF32) {
        lane_set.v[k] = hn::PromoteTo(D(), LoadLanes(hn::Rebind<float, D>(), own, 0));
      } else {
#if HWY_TARGET == HWY_SCALAR
        lane_set.v[k] = hn::PromoteTo(D(), LoadFloats<kType>(own));
#else
        const hn::Half<FloatTag> half;
        const Floats both = LoadFloats<kType>(own - k % 2 * kLanes * sizeof(Value));
        lane_set.v[k] =
            hn::PromoteTo(D(), k % 2 == 0 ? hn::LowerHalf(half, both) : hn::UpperHalf(half, both));
#endif
      }
    }
    return lane_set;
  }

  static HWY_INLINE LaneSet Tail(const uint8_t* at, int64_t count) {
    LaneSet lane_set = Read(at);
    if constexpr (kSums) {
      static constexpr int64_t kMasks[2 * kFoldLanes] = {0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,
                                                         0,  0,  0,  0,  0,  -1, -1, -1, -1, -1, -1,
                                                         -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
      const auto* masks = reinterpret_cast<const uint8_t*>(kMasks + count);
      TFMT_UNROLL for (int k = 0; k < kCount; ++k) lane_set.v[k] =
          hn::And(lane_set.v[k], LoadLanes(D(), masks, k * kLanes));
    }
    return lane_set;
  }

  static HWY_INLINE void Join(LaneSet& totals, const LaneSet& values) {
    TFMT_UNROLL for (int k = 0; k < kCount; ++k) totals.v[k] = JoinLanes(totals.v[k], values.v[k]);
  }

  static HWY_INLINE LaneSet Load(const uint8_t* at) {
    LaneSet lane_set;
    TFMT_UNROLL for (int k = 0; k < kCount; ++k) lane_set.v[k] = LoadLanes(D(), at, k * kLanes);
    return lane_set;
  }

  static HWY_INLINE void Store(const LaneSet& lane_set, uint8_t* at) {
    TFMT_UNROLL for (int k = 0; k < kCount; ++k) StoreLanes(lane_set.v[k], D(), at, k * kLanes);
  }

  template <class Tag>
  static HWY_INLINE void CollapseLanes(Tag d, hn::Vec<Tag> v, uint8_t* total) {
    if constexpr (hn::MaxLanes(Tag()) == 1) {
      StoreLanes(JoinLanes(LoadLanes(d, total, 0), v), d, total, 0);
    } else {
      const hn::Half<Tag> half;
      CollapseLanes(half, JoinLanes(LowerHalf(half, v), UpperHalf(half, v)), total);
    }
  }

  static HWY_INLINE void Collapse(LaneSet lane_set, uint8_t* total) {
    TFMT_UNROLL for (int half = kCount / 2; half > 0; half /= 2) {
      TFMT_UNROLL for (int k = 0; k < half; ++k) lane_set.v[k] =
          JoinLanes(lane_set.v[k], lane_set.v[k + half]);
    }
    CollapseLanes(D(), lane_set.v[0], total);
  }
};

// For f64 and the integers. The compiler vectorizes it.
template <Op kOp, typename T, typename Sum>
struct PlainFolder {
  static constexpr bool kSums = kOp == Op::kAdd;
  using Value = T;
  using Total = Sum;
  struct LaneSet {
    Total v[kFoldLanes];
  };

  static HWY_INLINE LaneSet Read(const uint8_t* at) {
    LaneSet lane_set;
#pragma omp simd
    for (int k = 0; k < kFoldLanes; ++k) lane_set.v[k] = static_cast<Total>(+LoadOne<T>(at, k));
    return lane_set;
  }

  static HWY_INLINE LaneSet Tail(const uint8_t* at, int64_t count) {
    LaneSet lane_set = Read(at);
    if constexpr (kSums) std::fill_n(lane_set.v, kFoldLanes - count, 0);
    return lane_set;
  }

  static HWY_INLINE void Join(LaneSet& totals, const LaneSet& values) {
#pragma omp simd
    for (int k = 0; k < kFoldLanes; ++k)
      totals.v[k] = Definition<kOp>::Scalar(totals.v[k], values.v[k]);
  }

  static HWY_INLINE LaneSet Load(const uint8_t* at) { return LoadOne<LaneSet>(at, 0); }
  static HWY_INLINE void Store(const LaneSet& lane_set, uint8_t* at) { StoreOne(lane_set, at, 0); }

  static HWY_INLINE void Collapse(LaneSet lane_set, uint8_t* total) {
    for (int half = kFoldLanes / 2; half > 0; half /= 2) {
      for (int k = 0; k < half; ++k)
        lane_set.v[k] = Definition<kOp>::Scalar(lane_set.v[k], lane_set.v[k + half]);
    }
    StoreOne(Definition<kOp>::Scalar(LoadOne<Total>(total, 0), lane_set.v[0]), total, 0);
  }
};

// A run of fewer than kFoldLanes values, filled up with values that change nothing.
template <class F>
HWY_NOINLINE void FoldShortRun(const uint8_t* run, int64_t length, uint8_t* totals, bool across) {
  using Value = typename F::Value;
  uint8_t values[kFoldLanes * sizeof(Value)];
  for (int i = 0; i < kFoldLanes; ++i) {
    StoreOne(i >= length && F::kSums ? Value{} : LoadOne<Value>(run, i < length ? i : 0), values,
             i);
  }
  if (!across) return F::Collapse(F::Read(values), totals);
  uint8_t padded[sizeof(typename F::LaneSet)] = {};
  std::memcpy(padded, totals, length * sizeof(typename F::Total));
  typename F::LaneSet lane_set = F::Load(padded);
  F::Join(lane_set, F::Read(values));
  F::Store(lane_set, padded);
  std::memcpy(totals, padded, length * sizeof(typename F::Total));
}

// Each of these two folds `rows` runs, `stride` bytes apart.

template <class F>
HWY_INLINE void FoldAlong(const uint8_t* run, int64_t length, int64_t rows, int64_t stride,
                          uint8_t* total, Prefetcher& prefetcher) {
  constexpr int64_t kBytes = sizeof(typename F::Value);
  constexpr int64_t kStep = kFoldLanes * kBytes;
  const int64_t tail = length % kFoldLanes;
  const int64_t whole = (length - tail) * kBytes;
  typename F::LaneSet lane_set = F::Read(run);
  for (int64_t at = kStep; rows > 0; --rows, run += stride, at = 0) {
    prefetcher.Advance(at + tail * kBytes);
    for (; at < whole; at += kStep) {
      prefetcher.Advance(kStep);
      F::Join(lane_set, F::Read(run + at));
    }
    if (tail > 0) F::Join(lane_set, F::Tail(run + length * kBytes - kStep, tail));
  }
  F::Collapse(lane_set, total);
}

template <class F>
HWY_INLINE void FoldAcross(const uint8_t* run, int64_t length, int64_t rows, int64_t stride,
                           uint8_t* totals, Prefetcher& prefetcher) {
  constexpr int64_t kBytes = sizeof(typename F::Value);
  const int64_t tail = length % kFoldLanes;
  for (; rows > 0; rows -= kBandRows, run += kBandRows * stride) {
    const int64_t band = std::min(rows, kBandRows);
    const auto fold = [&](int64_t i, const auto& read) TFMT_INLINE_LAMBDA {
      uint8_t* own = totals + i * sizeof(typename F::Total);
      typename F::LaneSet lane_set = F::Load(own);
      prefetcher.Advance(band * kFoldLanes * kBytes);
      for (int64_t row = 0; row < band; ++row)
        F::Join(lane_set, read(run + row * stride + i * kBytes));
      F::Store(lane_set, own);
    };
    for (int64_t i = 0; i < length - tail; i += kFoldLanes) {
      fold(i, [](const uint8_t* at) TFMT_INLINE_LAMBDA { return F::Read(at); });
    }
    if (tail == 0) continue;
    fold(length - kFoldLanes,
         [&](const uint8_t* at) TFMT_INLINE_LAMBDA { return F::Tail(at, tail); });
  }
}

template <class F, bool kAcross>
void Fold(const FoldLoops& loops, const uint8_t* values, uint8_t* accumulators,
          Prefetcher& prefetcher) {
  const int64_t length = loops.length;
  const Loop zero_stride = loops.zero_stride;
  const Loop kept = loops.kept;
  Prefetcher own = prefetcher;
  for (const Offsets start : loops.starts) {
    const uint8_t* run = values + start.from;
    uint8_t* totals = accumulators + start.to;
    for (int64_t i = 0; i < kept.size; ++i, run += kept.from, totals += kept.to) {
      if (HWY_UNLIKELY(length < kFoldLanes)) {
        for (int64_t row = 0; row < zero_stride.size; ++row)
          FoldShortRun<F>(run + row * zero_stride.from, length, totals, kAcross);
      } else if constexpr (kAcross) {
        FoldAcross<F>(run, length, zero_stride.size, zero_stride.from, totals, own);
      } else {
        FoldAlong<F>(run, length, zero_stride.size, zero_stride.from, totals, own);
      }
    }
  }
  prefetcher = own;
}

template <class F>
FoldKernel FoldOf(bool across) {
  return across ? Fold<F, true> : Fold<F, false>;
}

template <DType kType>
FoldKernel LaneFold(FoldOp op, bool across) {
  using enum FoldOp;
  return op == kSum   ? FoldOf<LaneFolder<kSum, kType>>(across)
         : op == kMin ? FoldOf<LaneFolder<kMin, kType>>(across)
         : op == kMax ? FoldOf<LaneFolder<kMax, kType>>(across)
                      : FoldOf<LaneFolder<kLargestSize, kType>>(across);
}

FoldKernel PickFold(FoldOp op, DType dtype, bool across) {
  if (dtype == DType::kF16) return LaneFold<DType::kF16>(op, across);
  if (dtype == DType::kBF16) return LaneFold<DType::kBF16>(op, across);
  return ForNativeType(dtype, [=]<typename T>(T /*type*/) -> FoldKernel {
    if constexpr (std::is_same_v<T, float>) {
      return LaneFold<DType::kF32>(op, across);
    } else {
      using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
      return op == FoldOp::kSum   ? FoldOf<PlainFolder<Op::kAdd, T, Sum>>(across)
             : op == FoldOp::kMin ? FoldOf<PlainFolder<Op::kMinimum, T, T>>(across)
             : op == FoldOp::kMax ? FoldOf<PlainFolder<Op::kMaximum, T, T>>(across)
                                  : nullptr;
    }
  });
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

FoldKernel FoldKernelOf(FoldOp op, DType dtype, bool across) {
  return TFMT_DISPATCH(PickFold)(op, dtype, across);
}

}  // namespace tfmt
#endif
