// The kernels of affine.h that turn codes into values.

#include <cassert>

#include "compute/kernels/affine.h"
#include "compute/kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/affine_decode.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/kernels/affine-inl.h"
#include "compute/kernels/codecs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

// It streams 16 bytes at a time, since NumPy's arrays are aligned to no more.
template <bool kStream, class D>
HWY_INLINE void Put(hn::Vec<D> v, D d, uint8_t* at) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  constexpr size_t kBytes = hn::MaxLanes(D()) * sizeof(hn::TFromD<D>);
  if constexpr (kStream && kBytes > kStreamAlignment) {
    const hn::Half<D> half;
    Put<true>(hn::LowerHalf(half, v), half, at);
    return Put<true>(hn::UpperHalf(half, v), half, at + kBytes / 2);
  } else if constexpr (kStream) {
    const hn::RebindToUnsigned<D> bits;
    return hn::Stream(hn::BitCast(bits, v), bits,
                      reinterpret_cast<hn::TFromD<decltype(bits)>*>(at));
  }
#endif
  StoreLanes(v, d, at, 0);
}

// Stores a step as kType. `value(k)` gives its values from k on.
template <DType kType, bool kStream, typename Value>
HWY_INLINE void StoreStep(uint8_t* out, Value value) {
  using C = Codec<kType>;
  constexpr int kBytes = sizeof(typename C::Stored);
  constexpr int kVectors = Encodes<C> ? kVectorsPerStore<typename C::Stored> : 1;
#pragma GCC unroll 8
  for (int k = 0; k < kAffineStep; k += kVectors * kFloatLanes) {
    if constexpr (kType == DType::kF32) {
      Put<kStream>(value(k), FloatTag(), out + k * kBytes);
    } else {
      // The compiler keeps this in a register.
      HWY_ALIGN uint8_t stored[kVectors * kFloatLanes * kBytes];
      if constexpr (Encodes<C>) {
        Ints lanes[kVectors];
        TFMT_UNROLL for (int v = 0; v < kVectors; ++v) lanes[v] =
            C::Encode(value(k + v * kFloatLanes));
        StoreInts<typename C::Stored>(lanes, stored, 0);
      } else {
        C::Store(value(k), stored);
      }
      const hn::CappedTag<uint16_t, kVectors * kFloatLanes> d;
      Put<kStream>(LoadLanes(d, stored, 0), d, out + k * kBytes);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
using Shorts = hn::Repartition<uint16_t, FloatTag>;

// Rounds the values at even and odd places to bf16. Working on their halves takes half the
// operations. A NaN's low half must be 0.
HWY_INLINE hn::Vec<Shorts> RoundToBF16(Floats even, Floats odd) {
  const Shorts d;
  const hn::RebindToSigned<Shorts> with_sign;
  const auto high = hn::OddEven(hn::BitCast(d, odd), hn::BitCast(d, ShiftDown<16>(BitsOf(even))));
  const auto low =
      hn::OddEven(hn::BitCast(d, hn::ShiftLeft<16>(BitsOf(odd))), hn::BitCast(d, even));
  // With the last bit of `high` in it, a tie is above the middle exactly if it must round up.
  const auto excess = hn::Xor(hn::Or(low, hn::And(high, hn::Set(d, 1))), hn::Set(d, 0x8000));
  const auto up = hn::Gt(hn::BitCast(with_sign, excess), hn::Zero(with_sign));
  return high - hn::BitCast(d, hn::VecFromMask(with_sign, up));
}
#endif

template <DType kCodes, DType kOut, int kGroup, bool kOffsets, bool kStream, typename Terms>
HWY_INLINE void DecodeStep(const uint8_t* codes, const Terms& terms, uint8_t* out) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kCodes == DType::kU8 && kOut == DType::kBF16 && kGroup >= 2 * kFloatLanes) {
    TFMT_UNROLL for (int k = 0; k < kAffineStep; k += 2 * kFloatLanes) {
      const Ints pairs = hn::BitCast(
          IntTag(), hn::PromoteTo(Shorts(), hn::LoadU(hn::Rebind<uint8_t, Shorts>(), codes + k)));
      const Floats even = hn::ConvertTo(FloatTag(), hn::And(pairs, Splat(0xFF)));
      const Floats odd = hn::ConvertTo(FloatTag(), ShiftDown<16>(pairs));
      Put<kStream>(RoundToBF16(terms.template Value<kOffsets>(even, k),
                               terms.template Value<kOffsets>(odd, k)),
                   Shorts(), out + 2 * k);
    }
    return;
  }
#endif
  StoreStep<kOut, kStream>(out, [&](int k) TFMT_INLINE_LAMBDA {
    return terms.template Value<kOffsets>(
        LoadFloats<kCodes>(codes + k * sizeof(typename Codec<kCodes>::Stored)), k);
  });
}

template <DType kCodes, DType kOut, int kGroup, bool kOffsets>
void Decode(const void* codes, const AffineGroups& shared, uint8_t* out, int64_t count, bool stream,
            Prefetcher& prefetcher) {
  const AffineGroups groups = shared;
  ForEachStep<kGroup>(
      groups.size, count, prefetcher, [&](int64_t i, auto parameter) TFMT_INLINE_LAMBDA {
        const StepTerms<kGroup, decltype(parameter)> terms(groups, parameter);
        const uint8_t* from =
            static_cast<const uint8_t*>(codes) + i * sizeof(typename Codec<kCodes>::Stored);
        uint8_t* to = out + i * sizeof(typename Codec<kOut>::Stored);
        if (kFloatLanes >= 8 && stream) {
          DecodeStep<kCodes, kOut, kGroup, kOffsets, true>(from, terms, to);
        } else {
          DecodeStep<kCodes, kOut, kGroup, kOffsets, false>(from, terms, to);
        }
      });
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
// A group has only 16 different values. This computes those, and then looks each code up.
template <DType kOut>
void DecodeByTable(const void* codes, const AffineGroups& shared, uint8_t* out, int64_t count,
                   bool stream, Prefetcher& shared_prefetcher) {
  alignas(16) static constexpr uint8_t kLowThenHigh[] = {0, 2, 4, 6, 8, 10, 12, 14,
                                                         1, 3, 5, 7, 9, 11, 13, 15};
  const AffineGroups groups = shared;
  Prefetcher prefetcher = shared_prefetcher;
  const __m256i split =
      _mm256_broadcastsi128_si256(_mm_load_si128(reinterpret_cast<const __m128i*>(kLowThenHigh)));
  // The codes whose values come first and second in each half of a vector of 16-bit floats.
  HWY_ALIGN float levels[2][kFloatLanes] = {};
  for (int i = 0; i < 16; ++i)
    levels[kOut == DType::kBF16 ? i % 2 : i / kFloatLanes]
          [kOut == DType::kBF16 ? i / 2 : i % kFloatLanes] = groups.levels[i];
  const Floats first = hn::Load(FloatTag(), levels[0]);
  const Floats second = hn::Load(FloatTag(), levels[1]);
  for (int64_t i = 0, group = 0; i < count; ++group) {
    prefetcher.Advance(groups.size);
    const auto value = [&](Floats code) TFMT_INLINE_LAMBDA {
      const auto term = [&](PerGroup p)
                            TFMT_INLINE_LAMBDA { return Splat(p.values[group * p.step]); };
      return (code - term(groups.zero)) * term(groups.scale) + term(groups.offset);
    };
    HWY_ALIGN uint8_t stored[HWY_MAX_BYTES];
    if constexpr (kOut == DType::kBF16) {
      StoreLanes(RoundToBF16(value(first), value(second)), Shorts(), stored, 0);
    } else {
      Codec<kOut>::Store(value(first), stored);
      if constexpr (kFloatLanes == 8) Codec<kOut>::Store(value(second), stored + 16);
    }
    const auto half = [&](int at) TFMT_INLINE_LAMBDA {
      return _mm256_shuffle_epi8(
          _mm256_broadcastsi128_si256(_mm_load_si128(reinterpret_cast<__m128i*>(stored + at))),
          split);
    };
    const __m256i lows = _mm256_unpacklo_epi64(half(0), half(16));
    const __m256i highs = _mm256_unpackhi_epi64(half(0), half(16));
    for (const int64_t end = i + groups.size; i < end; i += kAffineStep) {
      const auto* from = reinterpret_cast<const __m256i*>(static_cast<const uint8_t*>(codes) + i);
      // Interleaving works within halves, so the second quarter changes places with the third.
      const __m256i indices = _mm256_permute4x64_epi64(_mm256_loadu_si256(from), 0xD8);
      const __m256i low = _mm256_shuffle_epi8(lows, indices);
      const __m256i high = _mm256_shuffle_epi8(highs, indices);
      const hn::Vec256<uint8_t> halves[] = {{_mm256_unpacklo_epi8(low, high)},
                                            {_mm256_unpackhi_epi8(low, high)}};
      const auto put = [&](auto streams) TFMT_INLINE_LAMBDA {
        Put<streams>(halves[0], hn::Full256<uint8_t>(), out + 2 * i);
        Put<streams>(halves[1], hn::Full256<uint8_t>(), out + 2 * i + 32);
      };
      stream ? put(std::true_type()) : put(std::false_type());
    }
  }
  shared_prefetcher = prefetcher;
}
#endif

DecodeKernel PickDecodeByTable([[maybe_unused]] DType out) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  if (out != DType::kF32)
    return out == DType::kF16 ? DecodeByTable<DType::kF16> : DecodeByTable<DType::kBF16>;
#endif
  return nullptr;
}

template <DType kCodes, DType kOut>
DecodeKernel PickByGroup(int64_t size, bool offsets) {
  // Only the kernels that most values pass through have a form without the offset.
  constexpr bool kAlways = kCodes == DType::kF32 || kFloatLanes < 8;
  if (size == 1) return Decode<kCodes, kOut, 1, true>;
  if (size == 16)
    return offsets ? Decode<kCodes, kOut, 16, true> : Decode<kCodes, kOut, 16, kAlways>;
  return offsets ? Decode<kCodes, kOut, kAffineStep, true>
                 : Decode<kCodes, kOut, kAffineStep, kAlways>;
}

template <DType kCodes>
DecodeKernel PickByResult(DType out, int64_t size, bool offsets) {
  return out == DType::kF32   ? PickByGroup<kCodes, DType::kF32>(size, offsets)
         : out == DType::kF16 ? PickByGroup<kCodes, DType::kF16>(size, offsets)
                              : PickByGroup<kCodes, DType::kBF16>(size, offsets);
}

DecodeKernel PickDecode(DType codes, DType out, int64_t size, bool offsets) {
  return codes == DType::kU8 ? PickByResult<DType::kU8>(out, size, offsets)
                             : PickByResult<DType::kF32>(out, size, offsets);
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

DecodeKernel AffineDecodeKernel(DType codes, DType out, int64_t group_size, bool offsets) {
  assert(IsAffineGroup(group_size) && (codes == DType::kU8 || codes == DType::kF32));
  assert(out == DType::kF32 || out == DType::kF16 || out == DType::kBF16);
  return TFMT_DISPATCH(PickDecode)(codes, out, group_size, offsets);
}

DecodeKernel TableDecodeKernel(DType out) { return TFMT_DISPATCH(PickDecodeByTable)(out); }

}  // namespace tfmt
#endif
