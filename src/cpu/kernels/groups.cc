#include "cpu/kernels/groups.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/groups.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/codecs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats At(const float* array, int64_t i) {
  return LoadLanes(FloatTag(), reinterpret_cast<const uint8_t*>(array), i);
}
HWY_INLINE void Put(Floats v, float* array, int64_t i) { hn::StoreU(v, FloatTag(), array + i); }

void Quotient(const float* a, int a_step, const float* b, float* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kFloatLanes) {
    const Floats quotient = (a_step == 0 ? Splat(*a) : At(a, i)) / At(b, i);
    Put(hn::IfThenElseZero(hn::Lt(hn::Abs(quotient), Splat(INFINITY)), quotient), out, i);
  }
}

bool SameValues(const float* a, const float* b, int64_t count) {
  int differ = 0;
#pragma omp simd reduction(| : differ)
  for (int64_t i = 0; i < count; ++i)
    differ |= int{a[i] != b[i]} & (int{a[i] == a[i]} | int{b[i] == b[i]});
  return differ == 0;
}

bool AreShort(const float* x, int64_t count) {
  int differ = 0;
#pragma omp simd reduction(| : differ)
  for (int64_t i = 0; i < count; ++i)
    differ |= (std::bit_cast<int32_t>(x[i]) & 0xFF) | int{!(std::abs(x[i]) < 0x1p100F)};
  return differ == 0;
}

void ShortenNans(float* x, int64_t count) {
  for (int64_t i = 0; i < count; i += kFloatLanes)
    Put(hn::IfThenElse(hn::IsNaN(At(x, i)), Splat(NAN), At(x, i)), x, i);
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

// Takes the bits of floats to integers in the same order, and back. So -0 is below 0 on every
// target, and each NaN is beyond an infinity.
template <class V>
HWY_INLINE V Ordered(V bits) {
  const hn::DFromV<V> d;
  const auto signs = hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), hn::BroadcastSignBit(bits));
  return hn::Xor(bits, hn::BitCast(d, hn::ShiftRight<1>(signs)));
}

// The least and the greatest of the f32 that each lane has seen.
struct WideEnds {
  static constexpr int64_t kBytes = 4;
  static constexpr int64_t kValues = kFloatLanes;

  // Those of `size` values, which fill a vector.
  static HWY_INLINE WideEnds Of(const uint8_t* x, int64_t size) {
    // The last vector comes first, and may overlap the one before it.
    const Ints last = Ordered(LoadLanes(IntTag(), x, size - kValues));
    WideEnds ends = {last, last};
#pragma GCC unroll 4
    for (int64_t i = 0; i < size - kValues; i += kValues) {
      const Ints v = Ordered(LoadLanes(IntTag(), x, i));
      ends = ends.With({v, v});
    }
    return ends;
  }
  HWY_INLINE WideEnds With(WideEnds other) const {
    return {hn::Min(low, other.low), hn::Max(high, other.high)};
  }
  template <typename Change>
  HWY_INLINE WideEnds Each(WideEnds other, Change change) const {
    return {change(low, other.low), change(high, other.high)};
  }
  HWY_INLINE Floats lows() const { return FromBits(Ordered(low)); }
  HWY_INLINE Floats highs() const { return FromBits(Ordered(high)); }

  Ints low;
  Ints high;
};

#if HWY_TARGET != HWY_SCALAR
// The same for 16-bit floats. A lane's upper half has the greatest, and its lower half has the
// least with all bits inverted. So one maximum serves both.
template <DType kType>
struct ShortEnds {
  using Halves = hn::Repartition<int16_t, IntTag>;
  static constexpr int64_t kBytes = 2;
  static constexpr int64_t kValues = 2 * kFloatLanes;

  static HWY_INLINE ShortEnds Of(const uint8_t* x, int64_t size) {
    auto low = Ordered(LoadLanes(Halves(), x, size - kValues));
    auto high = low;
#pragma GCC unroll 4
    for (int64_t i = 0; i < size - kValues; i += kValues) {
      const auto v = Ordered(LoadLanes(Halves(), x, i));
      low = hn::Min(low, v);
      high = hn::Max(high, v);
    }
    const auto lane = [](auto upper, auto lower) TFMT_INLINE_LAMBDA {
      return hn::BitCast(IntTag(), hn::OddEven(upper, lower));
    };
    const Ints own = size == kValues ? hn::BitCast(IntTag(), low) : lane(high, low);
    const Ints others = size == kValues ? own : lane(low, high);
    const Ints swapped = hn::Or(hn::ShiftLeft<16>(others), ShiftDown<16>(others));
    return ShortEnds{hn::Xor(own, Splat(0xFFFF))}.With({hn::Xor(swapped, Splat(0xFFFF))});
  }
  HWY_INLINE ShortEnds With(ShortEnds other) const {
    return {hn::BitCast(IntTag(),
                        hn::Max(hn::BitCast(Halves(), both), hn::BitCast(Halves(), other.both)))};
  }
  template <typename Change>
  HWY_INLINE ShortEnds Each(ShortEnds other, Change change) const {
    return {change(both, other.both)};
  }
  static HWY_INLINE Floats UpperHalves(Ints v) {
    const hn::Rebind<int16_t, IntTag> d;
    uint8_t stored[kBytes * kFloatLanes];
    StoreLanes(Ordered(hn::DemoteTo(d, hn::ShiftRight<16>(v))), d, stored, 0);
    return LoadFloats<kType>(stored);
  }
  HWY_INLINE Floats lows() const { return UpperHalves(hn::ShiftLeft<16>(hn::Not(both))); }
  HWY_INLINE Floats highs() const { return UpperHalves(both); }

  Ints both;
};
#endif

// The first half of the lanes gets the ends of each two lanes of `a`, and the second those of `b`.
template <class Ends>
HWY_INLINE Ends Halved(Ends a, [[maybe_unused]] Ends b) {
#if HWY_TARGET == HWY_SCALAR
  return a;
#else
  const auto even = [](Ints x, Ints y)
                        TFMT_INLINE_LAMBDA { return hn::ConcatEven(IntTag(), y, x); };
  const auto odd = [](Ints x, Ints y) TFMT_INLINE_LAMBDA { return hn::ConcatOdd(IntTag(), y, x); };
  return a.Each(b, even).With(a.Each(b, odd));
#endif
}

// Gives each of kGroups groups an equal share of the lanes, in order.
template <class Ends, int kGroups>
HWY_INLINE Ends EndsOfGroups(const uint8_t* x, int64_t size) {
  if constexpr (kGroups == 1) {
    return Ends::Of(x, size);
  } else {
    return Halved(EndsOfGroups<Ends, kGroups / 2>(x, size),
                  EndsOfGroups<Ends, kGroups / 2>(x + kGroups / 2 * size * Ends::kBytes, size));
  }
}

// kSize is the size of a group, or 0 for any that fills a vector.
template <class Ends, int kSize>
void FindEnds(const uint8_t* x, int64_t size, float* lows, float* highs, int64_t groups) {
  if constexpr (kSize != 0) size = kSize;
  int64_t group = 0;
  for (; group + kFloatLanes <= groups; group += kFloatLanes) {
    const Ends ends = EndsOfGroups<Ends, kFloatLanes>(x + group * size * Ends::kBytes, size);
    Put(ends.lows(), lows, group);
    Put(ends.highs(), highs, group);
  }
  for (; group < groups; ++group) {
    Ends ends = Ends::Of(x + group * size * Ends::kBytes, size);
    for (int64_t lanes = kFloatLanes; lanes > 1; lanes /= 2) ends = Halved(ends, ends);
    lows[group] = hn::GetLane(ends.lows());
    highs[group] = hn::GetLane(ends.highs());
  }
}

void FindEndsOfFew(const uint8_t* x, int64_t size, float* lows, float* highs, int64_t groups) {
  const auto ordered = [](int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; };
  for (int64_t group = 0; group < groups; ++group) {
    int32_t low = INT32_MAX;
    int32_t high = INT32_MIN;
    for (int64_t i = group * size; i < (group + 1) * size; ++i) {
      low = std::min(low, ordered(LoadOne<int32_t>(x, i)));
      high = std::max(high, ordered(LoadOne<int32_t>(x, i)));
    }
    lows[group] = std::bit_cast<float>(ordered(low));
    highs[group] = std::bit_cast<float>(ordered(high));
  }
}

bool Extremes(const uint8_t* x, [[maybe_unused]] DType dtype, int64_t size, float* lows,
              float* highs, int64_t groups) {
  const auto by_size = [&]<class Ends>(std::type_identity<Ends> /*ends*/) {
    return size == 32 ? FindEnds<Ends, 32> : FindEnds<Ends, 0>;
  };
  auto* find = size < kFloatLanes ? FindEndsOfFew : by_size(std::type_identity<WideEnds>());
#if HWY_TARGET != HWY_SCALAR
  if (dtype == DType::kF16) find = by_size(std::type_identity<ShortEnds<DType::kF16>>());
  if (dtype == DType::kBF16) find = by_size(std::type_identity<ShortEnds<DType::kBF16>>());
#endif
  find(x, size, lows, highs, groups);
  int finite = 1;
#pragma omp simd reduction(& : finite)
  for (int64_t i = 0; i < groups; ++i)
    finite &= int{lows[i] > -INFINITY} & int{highs[i] < INFINITY};
  return finite != 0;
}

const GroupKernels& AllGroupKernels() {
  static constexpr GroupKernels kKernels = {Quotient, SameValues,  AreShort, ShortenNans, Repeat,
                                            LookUp,   LookUpBytes, Nearest,  Extremes};
  return kKernels;
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

const GroupKernels& CurrentGroupKernels() { return TFMT_DISPATCH(AllGroupKernels)(); }

}  // namespace tfmt
#endif
