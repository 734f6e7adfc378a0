// The kernels of codes.h that turn codes into values.
#include "cpu/kernels/codes.h"
#include "cpu/kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/decode.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

using enum DType;

// NumPy's arrays are aligned to no more than 16 bytes, so they are streamed in parts.
enum class Storing { kCached, kStreamed, kStreamedInParts };

HWY_INLINE Storing StoringAt(const uint8_t* out, bool stream) {
  const auto address = reinterpret_cast<uintptr_t>(out);
  if (!stream || address % 16 != 0) return Storing::kCached;
  return address % sizeof(Floats) == 0 ? Storing::kStreamed : Storing::kStreamedInParts;
}

#if HWY_TARGET != HWY_SCALAR
template <class D>
HWY_INLINE void StreamInParts(hn::Vec<D> v, D d, uint8_t* at) {
  if constexpr (hn::MaxLanes(D()) > 16) {
    const hn::Half<D> half;
    StreamInParts(hn::LowerHalf(half, v), half, at);
    StreamInParts(hn::UpperHalf(half, v), half, at + hn::MaxLanes(half));
  } else {
    hn::Stream(v, d, at);
  }
}

template <class V>
HWY_INLINE void Put(V v, uint8_t* at, Storing storing) {
  const ByteLanes d;
  if (!TFMT_WIDE_X86 || storing == Storing::kCached) return hn::StoreU(hn::BitCast(d, v), d, at);
  if (storing == Storing::kStreamed) return hn::Stream(hn::BitCast(d, v), d, at);
  StreamInParts(hn::BitCast(d, v), d, at);
}

// Rounds to bf16. Working on the halves of the floats takes half the operations. A NaN's lower half
// must be 0.
HWY_INLINE Shorts RoundToBF16(FloatPair v) {
  const ShortLanes d;
  const Shorts first = hn::BitCast(d, v.first);
  const Shorts second = hn::BitCast(d, v.second);
#if HWY_TARGET == HWY_AVX2
  const __m256i split = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  const __m256i a = _mm256_shuffle_epi8(first.raw, split);
  const __m256i b = _mm256_shuffle_epi8(second.raw, split);
  const Shorts lower = {_mm256_unpacklo_epi64(a, b)};
  const Shorts upper = {_mm256_unpackhi_epi64(a, b)};
#else
  const Shorts lower = hn::ConcatEven(d, second, first);
  const Shorts upper = hn::ConcatOdd(d, second, first);
#endif
  // With the last bit of `upper` in it, a tie is above the middle exactly if it must round up.
  const Shorts rest = hn::OrAnd(lower, upper, hn::Set(d, 1));
#if HWY_TARGET == HWY_AVX3
  const __mmask32 up = _mm512_cmpgt_epu16_mask(rest.raw, hn::Set(d, 0x8000).raw);
  return Shorts{_mm512_mask_add_epi16(upper.raw, up, upper.raw, hn::Set(d, 1).raw)};
#else
  Shorts rounded = upper + hn::ShiftRight<15>(hn::AverageRound(rest, hn::Set(d, 0x7FFE)));
#if HWY_TARGET == HWY_AVX2
  rounded.raw = _mm256_permute4x64_epi64(rounded.raw, 0xD8);
#endif
  return rounded;
#endif
}
#endif

#if TFMT_WIDE_X86
HWY_INLINE hn::Vec<hn::Half<ShortLanes>> RoundToF16(Floats v) {
  return hn::BitCast(hn::Half<ShortLanes>(), hn::DemoteTo(HalfTag(), v));
}

template <DType kOut>
HWY_INLINE Shorts Narrowed(FloatPair v) {
  if constexpr (kOut == kBF16) return RoundToBF16(v);
  return hn::Combine(ShortLanes(), RoundToF16(v.second), RoundToF16(v.first));
}
#endif

template <DType kOut>
HWY_INLINE void StoreFloats(Floats v, uint8_t* at) {
  using C = Codec<kOut>;
  if constexpr (StoresFloats<C>) {
    C::Store(v, at);
  } else if constexpr (Encodes<C>) {
    const Ints lanes[] = {C::Encode(v)};
    StoreInts<typename C::Stored>(lanes, at, 0);
  } else {
    StoreLanes(v, FloatTag(), at, 0);
  }
}

// Stores the values from k on.
template <DType kOut>
HWY_INLINE void StorePair(FloatPair v, uint8_t* out, int64_t k, [[maybe_unused]] Storing storing) {
  constexpr int kBytes = kOut == kF32 ? 4 : 2;
  out += k * kBytes;
#if TFMT_WIDE_X86
  if constexpr (kOut != kF32) return Put(Narrowed<kOut>(v), out, storing);
  Put(v.first, out, storing);
  Put(v.second, out + sizeof(Floats), storing);
#else
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kOut == kBF16) return Put(RoundToBF16(v), out, storing);
#endif
  StoreFloats<kOut>(v.first, out);
  StoreFloats<kOut>(v.second, out + kFloatLanes * kBytes);
#endif
}

// These turn what a loader gives into the values of codes.
struct AsLoaded {
  HWY_INLINE explicit AsLoaded(const float* /*levels*/) {}
  template <class Loader>
  HWY_INLINE FloatPair Pair(const Loader& loader, int k) const {
    return loader.Pair(k);
  }
};

#if HWY_TARGET == HWY_AVX3
struct AsLevels {
  HWY_INLINE explicit AsLevels(const float* levels) : all(hn::LoadU(FloatTag(), levels)) {}
  template <class Loader>
  HWY_INLINE FloatPair Pair(const Loader& loader, int k) const {
    const auto level = [&](Floats number) TFMT_INLINE_LAMBDA {
      return Floats{_mm512_maskz_permutexvar_ps(0xFFFF, BitsOf(number).raw, all.raw)};
    };
    const auto [first, second] = loader.Pair(k);
    return {level(first), level(second)};
  }
  Floats all;
};
#elif HWY_TARGET != HWY_SCALAR
// Looks up each of a level's four bytes.
struct AsLevels {
  HWY_INLINE explicit AsLevels(const float* levels) {
    alignas(16) uint8_t split[4][16];
    for (int i = 0; i < 64; ++i) split[i % 4][i / 4] = reinterpret_cast<const uint8_t*>(levels)[i];
    TFMT_UNROLL for (int i = 0; i < 4; ++i) bytes[i] = hn::LoadDup128(ByteLanes(), split[i]);
  }
  template <class Loader>
  HWY_INLINE FloatPair Pair(const Loader& loader, int k) const {
    const ShortLanes d;
    const Shorts numbers = loader.Numbers(k);
    // An index with its top bit set gives 0.
    const auto even = hn::BitCast(ByteLanes(), hn::Or(numbers, hn::Set(d, 0x8000)));
    const auto odd = hn::BitCast(ByteLanes(), hn::Or(hn::ShiftLeft<8>(numbers), hn::Set(d, 0x80)));
    const auto half = [&](int i) TFMT_INLINE_LAMBDA {
      return hn::BitCast(d, hn::Or(hn::TableLookupBytesOr0(bytes[i], even),
                                   hn::TableLookupBytesOr0(bytes[i + 1], odd)));
    };
    return Unpacked(half(0), half(2));
  }
  hn::Vec<ByteLanes> bytes[4];
};
#endif

template <class Loader, class Meaning, DType kOut, int kGroup, bool kOnlyScales>
void Decode(const CodeRow& codes, const GroupTerms& shared, uint8_t* out, int64_t count,
            bool stream, Prefetcher& prefetcher) {
  const GroupTerms terms = shared;
  const Storing storing = StoringAt(out, stream);
  const Meaning meaning(terms.levels);
  const Floats first_zero = Splat(terms.zeros[0]);
  Loader loader{{codes}};
  ForEachStep<kGroup>(
      terms.size, count, prefetcher, [&](int64_t i, int64_t group) TFMT_INLINE_LAMBDA {
        const StepTerm<kGroup> scale(terms.scales, group);
        const StepTerm<kGroup> zero(kOnlyScales ? terms.scales : terms.zeros, group);
        const StepTerm<kGroup> offset(kOnlyScales ? terms.scales : terms.offsets, group);
        const auto value = [&](Floats code, int k) TFMT_INLINE_LAMBDA {
          if constexpr (kOnlyScales) return (code - first_zero) * scale[k];
          const Floats v = (code - zero[k]) * scale[k] + offset[k];
          // A code that is NaN may have any lower half.
          if constexpr (kOut == kBF16 && std::is_same_v<Loader, FloatLoader>)
            return hn::IfThenElse(hn::IsNaN(v), Splat(NAN), v);
          return v;
        };
        TFMT_EACH_PAIR(k) {
          const auto [first, second] = meaning.Pair(loader, k);
          StorePair<kOut>({value(first, k), value(second, k + kFloatLanes)}, out, i + k, storing);
        }
        loader.Next();
      });
}

#if TFMT_WIDE_X86
// A group has only 16 different values. This rounds those to 16 bits, and looks each code up.
template <DType kOut>
class RoundedLevels {
 public:
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE explicit RoundedLevels(FloatPair values) {
    if constexpr (kOut == kF16) {
      table_ = _mm512_castsi256_si512(RoundToF16(values.first).raw);
    } else {
      const __m512i bits = BitsOf(values.first).raw;
      const __m512i nearly = (BitsOf(values.first) + Splat(0x7FFF)).raw;
      const __mmask16 odd = _mm512_test_epi32_mask(bits, Splat(0x10000).raw);
      const Shorts rounded = {_mm512_mask_add_epi32(nearly, odd, nearly, Splat(1).raw)};
      table_ = hn::ConcatOdd(ShortLanes(), rounded, rounded).raw;
    }
  }
  template <class Loader>
  HWY_INLINE void StoreStep(const Loader& loader, uint8_t* out, Storing storing) const {
    const __m512i numbers = _mm512_maskz_permutexvar_epi64(
        0xFF, _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), loader.Numbers(0).raw);
    Put(Shorts{_mm512_permutexvar_epi16(numbers, table_)}, out, storing);
  }

 private:
  __m512i table_;
#else
  HWY_INLINE explicit RoundedLevels(FloatPair values) {
    const __m256i split = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
    const __m256i bytes = _mm256_shuffle_epi8(Narrowed<kOut>(values).raw, split);
    lower_ = _mm256_permute4x64_epi64(bytes, 0x88);
    upper_ = _mm256_permute4x64_epi64(bytes, 0xDD);
  }
  template <class Loader>
  HWY_INLINE void StoreStep(const Loader& loader, uint8_t* out, Storing storing) const {
    // Interleaving the bytes again brings this order back to that of the codes.
    const __m256i numbers = _mm256_permutevar8x32_epi32(
        _mm256_packus_epi16(loader.Numbers(0).raw, loader.Numbers(kPairLanes).raw),
        _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7));
    const __m256i lower = _mm256_shuffle_epi8(lower_, numbers);
    const __m256i upper = _mm256_shuffle_epi8(upper_, numbers);
    Put(Shorts{_mm256_unpacklo_epi8(lower, upper)}, out, storing);
    Put(Shorts{_mm256_unpackhi_epi8(lower, upper)}, out + sizeof(Shorts), storing);
  }

 private:
  __m256i lower_;
  __m256i upper_;
#endif
};

template <class Loader, DType kOut, bool kOnlyScales>
void DecodeByTable(const CodeRow& codes, const GroupTerms& shared, uint8_t* out, int64_t count,
                   bool stream, Prefetcher& prefetcher) {
  const GroupTerms terms = shared;
  const Storing storing = StoringAt(out, stream);
  const Floats first_zero = Splat(kOnlyScales ? terms.zeros[0] : 0.F);
  const FloatPair levels = {hn::LoadU(FloatTag(), terms.levels) - first_zero,
                            hn::LoadU(FloatTag(), terms.levels + 16 - kFloatLanes) - first_zero};
  const auto table_of = [&](int64_t group) TFMT_INLINE_LAMBDA {
    const auto value = [&](Floats level) TFMT_INLINE_LAMBDA {
      if constexpr (kOnlyScales) return level * Splat(terms.scales[group]);
      return (level - Splat(terms.zeros[group])) * Splat(terms.scales[group]) +
             Splat(terms.offsets[group]);
    };
    return RoundedLevels<kOut>({value(levels.first), value(levels.second)});
  };
  Loader loader{{codes}};
  RoundedLevels<kOut> table = table_of(0);
  int64_t tabled = 0;
  ForEachStep<kCodeStep>(terms.size, count, prefetcher,
                         [&](int64_t i, int64_t group) TFMT_INLINE_LAMBDA {
                           if (group != tabled) table = table_of(tabled = group);
                           table.StoreStep(loader, out + 2 * i, storing);
                           loader.Next();
                         });
}
#endif

template <class Loader, DType kOut>
DecodeKernel PickWithOnlyScales([[maybe_unused]] const Decoding& decoding) {
#if TFMT_WIDE_X86
  // Only the kernels that most values pass through have this form.
  if constexpr (!std::is_same_v<Loader, FloatLoader>) {
    const bool steps = decoding.group_size >= kCodeStep;
    if constexpr (kOut != kF32) {
      if (decoding.levels && steps) return DecodeByTable<Loader, kOut, true>;
    }
    if (decoding.levels || decoding.group_size == 1) return nullptr;
    return steps ? Decode<Loader, AsLoaded, kOut, kCodeStep, true>
                 : Decode<Loader, AsLoaded, kOut, kWindowCodes, true>;
  }
#endif
  return nullptr;
}

template <class Loader, DType kOut>
DecodeKernel PickForLoader(const Decoding& decoding) {
  if (decoding.only_scales) return PickWithOnlyScales<Loader, kOut>(decoding);
  const bool steps = decoding.group_size >= kCodeStep;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (!std::is_same_v<Loader, FloatLoader>) {
    if (decoding.levels && !steps) return Decode<Loader, AsLevels, kOut, kWindowCodes, false>;
#if TFMT_WIDE_X86
    if constexpr (kOut != kF32) {
      if (decoding.levels) return DecodeByTable<Loader, kOut, false>;
    }
#endif
    if constexpr (kOut == kF32 || !TFMT_WIDE_X86) {
      if (decoding.levels) return Decode<Loader, AsLevels, kOut, kCodeStep, false>;
    }
  }
#endif
  if constexpr (std::is_same_v<Loader, FloatLoader> ||
                std::is_same_v<Loader, LaneLoader<uint8_t>>) {
    if (decoding.group_size == 1) return Decode<Loader, AsLoaded, kOut, 1, false>;
  }
  return steps ? Decode<Loader, AsLoaded, kOut, kCodeStep, false>
               : Decode<Loader, AsLoaded, kOut, kWindowCodes, false>;
}

DecodeKernel PickDecode(const Decoding& decoding) {
  const auto pick = [&]<class Loader>(std::type_identity<Loader> /*loader*/) {
    if (decoding.out == kF32) return PickForLoader<Loader, kF32>(decoding);
    return decoding.out == kF16 ? PickForLoader<Loader, kF16>(decoding)
                                : PickForLoader<Loader, kBF16>(decoding);
  };
  if (decoding.shape == CodeShape::kFloats) return pick(std::type_identity<FloatLoader>());
  return WithLoader(decoding.shape, pick);
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

DecodeKernel DecodeKernelOf(const Decoding& decoding) {
  return TFMT_DISPATCH(PickDecode)(decoding);
}

}  // namespace tfmt
#endif
