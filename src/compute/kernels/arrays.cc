#include "compute/kernels/arrays.h"

#include <algorithm>
#include <cmath>

#include "compute/kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/arrays.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/kernels/codecs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats At(const float* array, int64_t i) {
  return LoadLanes(FloatTag(), reinterpret_cast<const uint8_t*>(array), i);
}
HWY_INLINE void Put(Floats v, float* array, int64_t i) { hn::StoreU(v, FloatTag(), array + i); }

void Combine(Encoding::Instruction op, const float* a, int a_step, const float* b, int b_step,
             float* out, int64_t count) {
  HWY_ALIGN float constants[2][kFloatLanes];
  Put(Splat(*a), constants[0], 0);
  Put(Splat(*b), constants[1], 0);
  if (a_step == 0) a = constants[0];
  if (b_step == 0) b = constants[1];
  const auto each = [&](auto operation) TFMT_INLINE_LAMBDA {
    for (int64_t i = 0; i < count; i += kFloatLanes) {
      Put(operation(At(a, i * a_step), At(b, i * b_step)), out, i);
    }
  };
  if (op == Encoding::Instruction::kAdd) {
    each([](Floats x, Floats y) TFMT_INLINE_LAMBDA { return x + y; });
  } else if (op == Encoding::Instruction::kSubtract) {
    each([](Floats x, Floats y) TFMT_INLINE_LAMBDA { return x - y; });
  } else {
    each([](Floats x, Floats y) TFMT_INLINE_LAMBDA { return x * y; });
  }
}

void Widen(const uint8_t* numbers, int bytes, float bias, float* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kFloatLanes) {
    const Floats v =
        bytes == 1 ? LoadFloats<DType::kU8>(numbers + i) : LoadFloats<DType::kU16>(numbers + 2 * i);
    Put(v - Splat(bias), out, i);
  }
}

void Repeat(const float* numbers, int64_t times, float* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const Floats v = Splat(numbers[i]);
    for (int64_t k = 0; k < times; k += kFloatLanes) Put(v, out, i * times + k);
  }
}

template <typename Index, int kWidth>
HWY_INLINE void CopyEntries(const uint8_t* indices, const float* table, int64_t width, float* out,
                            int64_t count) {
  if constexpr (kWidth != 0) width = kWidth;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * width, table + LoadOne<Index>(indices, i) * width, width * sizeof(float));
  }
}

template <typename Index>
void LookUpBy(const uint8_t* indices, const float* table, int64_t width, float* out,
              int64_t count) {
  if (width == 1) return CopyEntries<Index, 1>(indices, table, width, out, count);
  if (width == 4) return CopyEntries<Index, 4>(indices, table, width, out, count);
  if (width == 8) return CopyEntries<Index, 8>(indices, table, width, out, count);
  CopyEntries<Index, 0>(indices, table, width, out, count);
}

void LookUp(const uint8_t* indices, int bytes, const float* table, int64_t width, float* out,
            int64_t count) {
  (bytes == 1   ? LookUpBy<uint8_t>
   : bytes == 2 ? LookUpBy<uint16_t>
                : LookUpBy<uint32_t>)(indices, table, width, out, count);
}

void LookUpBytes(const uint8_t* indices, const uint8_t* table, uint8_t* out, int64_t count) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < count; ++i) out[i] = table[indices[i]];
#else
  const hn::ScalableTag<uint8_t> d;
  const auto entries = hn::LoadDup128(d, table);
  for (int64_t i = 0; i < count; i += hn::Lanes(d)) {
    hn::StoreU(hn::TableLookupBytes(entries, hn::LoadU(d, indices + i)), d, out + i);
  }
#endif
}

// Whether x is nearer to level i than to the one before it. A tie goes to the one nearer to 0.
HWY_INLINE auto Reaches(Floats x, const Levels& levels, int i) {
  const float middle = levels.values[i - 1] / 2 + levels.values[i] / 2;
  return middle < 0 ? hn::Ge(x, Splat(middle)) : hn::Gt(x, Splat(middle));
}

// Several vectors go through the levels together, which shares the work of reading those.
constexpr int kTogether = 4;

void Nearest(const float* x, const Levels& levels, uint8_t* out, int64_t count) {
  const hn::Rebind<uint8_t, IntTag> bytes;
  for (int64_t i = 0; i < count; i += kTogether * kFloatLanes) {
    Ints places[kTogether];
    TFMT_UNROLL for (Ints& place : places) place = Splat(0);
    for (int level = 1; level < levels.count; ++level) {
      TFMT_UNROLL for (int v = 0; v < kTogether; ++v) {
        const auto reached = Reaches(At(x, i + v * kFloatLanes), levels, level);
        places[v] = places[v] - BitsOf(hn::VecFromMask(FloatTag(), reached));
      }
    }
    TFMT_UNROLL for (int v = 0; v < kTogether; ++v) {
      StoreLanes(hn::DemoteTo(bytes, places[v]), bytes, out, i + v * kFloatLanes);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// Lane 0 gets the greatest of the even lanes, and lane 1 that of the odd ones.
template <class D>
HWY_INLINE auto GreatestPair(D /*d*/, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::Max(v, hn::Shuffle1032(v));
  } else {
    const hn::Half<D> half;
    return GreatestPair(half, hn::Max(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}
#endif

bool Extremes(const float* x, int64_t size, float* lows, float* highs, int64_t groups) {
  const FloatTag d;
  bool has_nan = false;
  if (size < kFloatLanes) {
    for (int64_t group = 0; group < groups; ++group, x += size) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(x);
      lows[group] = highs[group] = LoadOne<float>(bytes, 0);
      for (int64_t i = 0; i < size; ++i) {
        const float value = LoadOne<float>(bytes, i);
        has_nan |= std::isnan(value);
        lows[group] = std::min(lows[group], value);
        highs[group] = std::max(highs[group], value);
      }
    }
    return !has_nan;
  }
  Floats checks = Splat(0.0F);
  for (int64_t group = 0; group < groups; ++group, x += size) {
    // The last vector comes first, and may overlap the one before it.
    Floats low = At(x, size - kFloatLanes);
    Floats high = low;
    auto nans = hn::IsNaN(low);
#pragma GCC unroll 4
    for (int64_t i = 0; i < size - kFloatLanes; i += kFloatLanes) {
      const Floats v = At(x, i);
      nans = hn::Or(nans, hn::IsNaN(v));
      low = hn::Min(low, v);
      high = hn::Max(high, v);
    }
    checks = hn::Or(checks, hn::VecFromMask(d, nans));
#if HWY_TARGET == HWY_SCALAR
    lows[group] = hn::GetLane(low);
    highs[group] = hn::GetLane(high);
#else
    // The highs go in odd lanes and the negated lows in even ones, so one reduction finds both.
    low = hn::Neg(low);
    const Floats both = hn::Max(hn::OddEven(high, low), hn::Reverse2(d, hn::OddEven(low, high)));
    const auto ends = GreatestPair(d, both);
    lows[group] = -hn::GetLane(ends);
    highs[group] = hn::GetLane(hn::Shuffle2301(ends));
#endif
  }
  return hn::AllFalse(d, hn::IsNaN(checks));
}

template <bool kListed>
void SumMoments(const float* x, int64_t pitch, int64_t size, const float* inverses,
                const float* offsets, const Levels& shared, const Moments& out, int64_t groups) {
  constexpr int kVectors = kListed ? kTogether : 2;
  const Levels levels = shared;
  for (int64_t i = 0; i < groups; i += kVectors * kFloatLanes) {
    Floats sums[3][kVectors];
    TFMT_UNROLL for (auto& row : sums) { TFMT_UNROLL for (Floats& sum : row) sum = Splat(0.0F); }
    for (int64_t k = 0; k < size; ++k) {
      Floats scaled[kVectors];
      Floats q[kVectors];
      TFMT_UNROLL for (int v = 0; v < kVectors; ++v) {
        const int64_t at = i + v * kFloatLanes;
        scaled[v] = (At(x, k * pitch + at) - At(offsets, at)) * At(inverses, at);
        q[v] = kListed ? Splat(levels.lowest)
                       : RoundEven(Lesser(Greater(scaled[v], Splat(levels.lowest)),
                                          Splat(levels.highest)));
      }
      for (int level = 1; kListed && level < levels.count; ++level) {
        TFMT_UNROLL for (int v = 0; v < kVectors; ++v) {
          q[v] =
              hn::IfThenElse(Reaches(scaled[v], levels, level), Splat(levels.values[level]), q[v]);
        }
      }
      TFMT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[0][v] = sums[0][v] + q[v];
        sums[1][v] = sums[1][v] + q[v] * q[v];
        sums[2][v] = sums[2][v] + q[v] * At(x, k * pitch + i + v * kFloatLanes);
      }
    }
    TFMT_UNROLL for (int v = 0; v < kVectors; ++v) {
      Put(sums[0][v], out.q, i + v * kFloatLanes);
      Put(sums[1][v], out.qq, i + v * kFloatLanes);
      Put(sums[2][v], out.qx, i + v * kFloatLanes);
    }
  }
}

void AnyMoments(const float* x, int64_t pitch, int64_t size, const float* inverses,
                const float* offsets, const Levels& levels, const Moments& out, int64_t groups) {
  (levels.values != nullptr ? SumMoments<true> : SumMoments<false>)(x, pitch, size, inverses,
                                                                    offsets, levels, out, groups);
}

void FitLines(const Moments& moments, const float* sums, int64_t size, float most_offset,
              const Lines& best, int64_t groups) {
  for (int64_t i = 0; i < groups; i += kFloatLanes) {
    const Floats q = At(moments.q, i);
    const Floats qq = At(moments.qq, i);
    const Floats qx = At(moments.qx, i);
    const Floats x = At(sums, i);
    const Floats spread = Splat(static_cast<float>(size)) * qq - q * q;
    Floats offset = (qq * x - q * qx) / spread;
    offset = hn::IfThenElseZero(
        hn::And(hn::Gt(spread, Splat(0.0F)), hn::Le(offset, Splat(most_offset))), offset);
    const Floats scale = (qx - offset * q) / qq;
    const Floats error = hn::Neg(scale * qx + offset * x);
    const auto better = hn::And(hn::Lt(error, At(best.errors, i)), hn::Gt(error, Splat(-INFINITY)));
    Put(hn::IfThenElse(better, scale, At(best.scales, i)), best.scales, i);
    Put(hn::IfThenElse(better, offset, At(best.offsets, i)), best.offsets, i);
    Put(hn::IfThenElse(better, error, At(best.errors, i)), best.errors, i);
  }
}

const ArrayKernels& AllArrayKernels() {
  static constexpr ArrayKernels kKernels = {Combine, Widen,    Repeat,     LookUp,  LookUpBytes,
                                            Nearest, Extremes, AnyMoments, FitLines};
  return kKernels;
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

const ArrayKernels& CurrentArrayKernels() { return TFMT_DISPATCH(AllArrayKernels)(); }

}  // namespace tfmt
#endif
