// The storers of codes.h, and the kernels that end in one.
#include <cstring>

#include "cpu/kernels/codes.h"
#include "cpu/kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/encode.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR
inline constexpr int kStepPairs = kCodeStep / kPairLanes;

template <CodeShape kShape>
struct Storer : StepCursor<1> {
  using Window = hn::Full128<uint8_t>;

  // Stores the codes of a step.
  HWY_INLINE void Store(const Shorts (&numbers)[kStepPairs]) const {
    const Window d;
    const hn::Repartition<uint16_t, Window> pairs;
#if TFMT_WIDE_X86
    const __m256i all = BytesInOrder(numbers[0], numbers[kStepPairs - 1]);
    hn::Vec<Window> halves[] = {{_mm256_castsi256_si128(all)},
                                { _mm256_extracti128_si256(all, 1) }};
#else
    hn::Vec<Window> halves[2];
    TFMT_UNROLL for (int i = 0; i < 2; ++i) halves[i] =
        hn::ConcatEven(d, hn::BitCast(d, numbers[2 * i + 1]), hn::BitCast(d, numbers[2 * i]));
#endif
    uint8_t* const places[] = {At(0, 1), At(kWindowCodes, 1)};
    if constexpr (kShape == CodeShape::kBytes) {
      const auto flip = hn::Set(d, static_cast<uint8_t>(row.flip));
      TFMT_UNROLL for (int i = 0; i < 2; ++i) hn::StoreU(hn::Xor(halves[i], flip), d, places[i]);
    } else if constexpr (kShape == CodeShape::kNeighbours) {
      // The lower byte of each pair gets the code of the upper one too.
      TFMT_UNROLL for (auto& half : halves) half =
          hn::Or(half, hn::BitCast(d, hn::ShiftRight<4>(hn::BitCast(pairs, half))));
      StoreNibbles(hn::ConcatEven(d, halves[1], halves[0]), places[0]);
    } else {
      if constexpr (kShape == CodeShape::kHalvesAndBits) {
        uint8_t bits[2 + 8];  // StoreMaskBits may write 8 bytes.
        TFMT_UNROLL for (int i = 0; i < 2; ++i) {
          hn::StoreMaskBits(d, hn::TestBit(halves[i], hn::Set(d, 16)), bits + 2 * i);
          halves[i] = hn::And(halves[i], hn::Set(d, 15));
        }
        TFMT_UNROLL for (int i = 0; i < 2; ++i) std::memcpy(places[1] + 2 * i, bits + 2 * i, 2);
      }
      StoreNibbles(
          hn::Or(halves[0], hn::BitCast(d, hn::ShiftLeft<4>(hn::BitCast(pairs, halves[1])))),
          places[0]);
    }
  }

  HWY_INLINE void StoreNibbles(hn::Vec<Window> both, uint8_t* at) const {
    hn::StoreU(hn::Xor(both, hn::Set(Window(), static_cast<uint8_t>(row.flip * 0x11))), Window(),
               at);
  }
};
#endif

template <DType kValues, CodeShape kShape, Encoding::Rounding kRounding, int kGroup>
void Encode(const uint8_t* values, const GroupTerms& shared, float highest, const CodeRow& codes,
            int64_t count, Prefetcher& prefetcher) {
  // The prefetcher fetches the next panel's values, and this its tiles.
  constexpr uintptr_t kTilesAhead = 20 << 10;
  const GroupTerms terms = shared;
#if HWY_TARGET == HWY_SCALAR
  StepCursor<1> storer{codes};
#else
  Storer<kShape> storer{{codes}};
#endif
  ForEachStep<kGroup>(
      terms.size, count, prefetcher, [&](int64_t i, int64_t group) TFMT_INLINE_LAMBDA {
        const uintptr_t ahead = reinterpret_cast<uintptr_t>(storer.record) + kTilesAhead;
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch(reinterpret_cast<void*>(ahead), 0, 2);
        const StepTerm<kGroup> scale(terms.scales, group);
        const StepTerm<kGroup> zero(terms.zeros, group);
        const StepTerm<kGroup> offset(terms.offsets, group);
        const auto code = [&](int k) TFMT_INLINE_LAMBDA {
          Floats x =
              LoadFloats<kValues>(values + (i + k) * sizeof(typename Codec<kValues>::Stored));
          x = (x - offset[k]) * scale[k];
          if constexpr (kRounding == Encoding::Rounding::kHalfUp) {
            x = x + (zero[k] + Splat(0.5F));
          } else if constexpr (kRounding == Encoding::Rounding::kHalfAway) {
            x = hn::Trunc(x + hn::CopySignToAbs(Splat(0x1.fffffep-2F), x)) + zero[k];
          } else {
            x = RoundEven(x + zero[k]);
          }
#if TFMT_WIDE_X86
          // Here NaN and overflow convert to the lowest int, which packing turns into 0.
          return Ints{TFMT_X86(cvttps_epi32)(Lesser(Splat(highest), x).raw)};
#else
      return hn::ConvertTo(IntTag(), Lesser(Greater(x, Splat(0.0F)), Splat(highest)));
#endif
        };
#if HWY_TARGET == HWY_SCALAR
        for (int k = 0; k < kCodeStep; ++k) *storer.At(k, 1) = hn::GetLane(code(k)) ^ codes.flip;
#else
    Shorts numbers[kStepPairs];
    TFMT_EACH_PAIR(k) numbers[k / kPairLanes] = Packed(code(k), code(k + kFloatLanes));
    storer.Store(numbers);
#endif
        storer.Next();
      });
}

template <class Loader, CodeShape kShape>
int Shift(const CodeRow& from, const int16_t* shifts, int64_t group_size, const CodeRow& to,
          int64_t count, Prefetcher& prefetcher) {
  Loader loader{{from}};
#if HWY_TARGET == HWY_SCALAR
  StepCursor<1> storer{to};
  uint16_t greatest = 0;
  ForEachStep<kCodeStep>(group_size, count, prefetcher, [&](int64_t /*i*/, int64_t group) {
    for (int k = 0; k < kCodeStep; ++k) {
      const auto sum = static_cast<uint16_t>((*loader.At(k, 1) ^ from.flip) + shifts[group]);
      greatest = std::max(greatest, sum);
      *storer.At(k, 1) = sum ^ to.flip;
    }
    loader.Next();
    storer.Next();
  });
  return greatest;
#else
  const ShortLanes d;
  Storer<kShape> storer{{to}};
  Shorts greatest = hn::Zero(d);
  ForEachStep<kCodeStep>(
      group_size, count, prefetcher, [&](int64_t /*i*/, int64_t group) TFMT_INLINE_LAMBDA {
        Shorts numbers[kStepPairs];
        TFMT_EACH_PAIR(k) {
          const Shorts sum = loader.Numbers(k) + hn::Set(d, static_cast<uint16_t>(shifts[group]));
          greatest = hn::Max(greatest, numbers[k / kPairLanes] = sum);
        }
        storer.Store(numbers);
        loader.Next();
        storer.Next();
      });
  const Ints pairs = hn::BitCast(IntTag(), greatest);
  const Ints larger = hn::Max(hn::And(pairs, Splat(0xFFFF)), ShiftDown<16>(pairs));
  return hn::GetLane(hn::MaxOfLanes(IntTag(), larger));
#endif
}

// Returns `pick(shape)`, with the shape of a storer as a constant.
template <typename Pick>
auto WithStorer([[maybe_unused]] CodeShape shape, Pick pick) {
  using enum CodeShape;
#if HWY_TARGET != HWY_SCALAR
  if (shape == kHalves) return pick(std::integral_constant<CodeShape, kHalves>());
  if (shape == kHalvesAndBits) return pick(std::integral_constant<CodeShape, kHalvesAndBits>());
  if (shape == kNeighbours) return pick(std::integral_constant<CodeShape, kNeighbours>());
#endif
  return pick(std::integral_constant<CodeShape, kBytes>());
}

template <Encoding::Rounding kRounding>
EncodeKernel PickEncodeFor(DType values, CodeShape shape, int64_t group_size) {
  using enum DType;
  if (group_size == 1) return Encode<kF32, CodeShape::kBytes, kRounding, 1>;
  if (group_size == kWindowCodes) return Encode<kF32, CodeShape::kBytes, kRounding, kWindowCodes>;
  return WithStorer(shape, [&]<class Shape>(Shape /*shape*/) -> EncodeKernel {
    if (values == kF32) return Encode<kF32, Shape::value, kRounding, kCodeStep>;
    return values == kF16 ? Encode<kF16, Shape::value, kRounding, kCodeStep>
                          : Encode<kBF16, Shape::value, kRounding, kCodeStep>;
  });
}

EncodeKernel PickEncode(DType values, CodeShape shape, Encoding::Rounding rounding,
                        int64_t group_size) {
  using enum Encoding::Rounding;
  if (rounding == kHalfUp) return PickEncodeFor<kHalfUp>(values, shape, group_size);
  if (rounding == kHalfAway) return PickEncodeFor<kHalfAway>(values, shape, group_size);
  return PickEncodeFor<kHalfEven>(values, shape, group_size);
}

ShiftKernel PickShift(CodeShape from, CodeShape to) {
  return WithLoader(from, [&]<class Loader>(std::type_identity<Loader> /*loader*/) {
    return WithStorer(to, []<class Shape>(Shape /*shape*/) -> ShiftKernel {
      return Shift<Loader, Shape::value>;
    });
  });
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

EncodeKernel EncodeKernelOf(DType values, CodeShape shape, Encoding::Rounding rounding,
                            int64_t group_size) {
  return TFMT_DISPATCH(PickEncode)(values, shape, rounding, group_size);
}

ShiftKernel ShiftKernelOf(CodeShape from, CodeShape to) {
  return TFMT_DISPATCH(PickShift)(from, to);
}

}  // namespace tfmt
#endif
