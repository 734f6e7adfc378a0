// The loaders of codes.h, and the loop over the steps of a row.
// Included once per target.

#if defined(TFMT_CPU_KERNELS_CODES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TFMT_CPU_KERNELS_CODES_INL_H_
#undef TFMT_CPU_KERNELS_CODES_INL_H_
#else
#define TFMT_CPU_KERNELS_CODES_INL_H_
#endif

#include <algorithm>

#include "cpu/kernels/codecs-inl.h"
#include "cpu/kernels/codes.h"

#undef TFMT_WIDE_X86
#define TFMT_WIDE_X86 (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {

// Kernels work on two vectors of floats at a time, or on their codes in one vector of 16-bit lanes.
inline constexpr int kPairLanes = 2 * kFloatLanes;
inline constexpr int32_t kLoadedBits = 0x4B000000;  // Those of kLoadedBase.

struct FloatPair {
  Floats first;
  Floats second;
};

// A loader's or storer's place in a row whose records are one step each. It has a copy of the
// pieces, which the compiler keeps in registers.
template <int kPieces>
struct StepCursor {
  HWY_INLINE void Next() { record += row.record_bytes; }
  // The address of code k of the step, if codes of `bytes` follow each other in a window.
  HWY_INLINE uint8_t* At(int k, int bytes) const {
    return record + piece[0].windows[k / kWindowCodes] + k % kWindowCodes * bytes;
  }

  const CodeRow row;
  uint8_t* record = row.first;
  const CodePiece piece[2] = {row.pieces[0], row.pieces[kPieces - 1]};
};

// The same for records of any number of steps.
template <int kPieces>
struct RecordCursor {
  HWY_INLINE void Next() {
    piece += kPieces;
    if (piece != row.pieces_end) return;
    piece = row.pieces;
    record += row.record_bytes;
  }

  const CodeRow row;
  uint8_t* record = row.first;
  const CodePiece* piece = row.pieces;
};

#if HWY_TARGET != HWY_SCALAR
using ShortLanes = hn::Repartition<uint16_t, FloatTag>;
using ByteLanes = hn::Repartition<uint8_t, FloatTag>;
using Shorts = hn::Vec<ShortLanes>;

// Both vectors in the order of CodeInLane. A negative lane becomes 0, on wide x86 only.
HWY_INLINE Shorts Packed(Ints first, Ints second) {
#if TFMT_WIDE_X86
  return Shorts{TFMT_X86(packus_epi32)(first.raw, second.raw)};
#else
  const ShortLanes d;
  return hn::ConcatEven(d, hn::BitCast(d, second), hn::BitCast(d, first));
#endif
}

// The reverse, with these upper halves.
HWY_INLINE FloatPair Unpacked(Shorts lower, Shorts upper) {
  return {hn::BitCast(FloatTag(), hn::InterleaveLower(ShortLanes(), lower, upper)),
          hn::BitCast(FloatTag(), hn::InterleaveUpper(ShortLanes(), lower, upper))};
}
#endif

#if TFMT_WIDE_X86
// Packs the lanes of a step into 32 bytes. AVX-512 has all of them in the first vector.
HWY_INLINE __m256i BytesInOrder(Shorts first, [[maybe_unused]] Shorts second) {
#if HWY_TARGET == HWY_AVX3
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 0, 0, 0, 0, 0, 0, 0, 0);
  const hn::Vec<ShortLanes> bytes = {
      _mm512_maskz_permutexvar_epi32(0xFFFF, order, _mm512_packus_epi16(first.raw, first.raw))};
  return hn::LowerHalf(hn::Half<ShortLanes>(), bytes).raw;
#else
  return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first.raw, second.raw),
                                     _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#endif
}
#endif

// Each loader has Pair(k), which gives the codes from k on as floats. All but the first also have
// Numbers(k), which gives them in 16-bit lanes.
struct FloatLoader : StepCursor<1> {
  HWY_INLINE FloatPair Pair(int k) const {
    return {LoadLanes(FloatTag(), record, k), LoadLanes(FloatTag(), record, k + kFloatLanes)};
  }
};

// For kBytes and kWords, which go straight into 32-bit lanes.
template <typename T>
struct LaneLoader : StepCursor<1> {
  HWY_INLINE Ints Lanes(int k, int32_t flip) const {
    Ints v = LoadStored<T>(At(k, sizeof(T)));
    if constexpr (sizeof(T) > 1)
      v = hn::And(hn::ShiftRightSame(v, piece[0].shift), Splat(int32_t{row.masks[0]}));
    return hn::Xor(v, Splat(flip));
  }
  HWY_INLINE FloatPair Pair(int k) const {
    const int32_t flip = kLoadedBits | row.flip;
    return {FromBits(Lanes(k, flip)), FromBits(Lanes(k + kFloatLanes, flip))};
  }
#if HWY_TARGET != HWY_SCALAR
  HWY_INLINE Shorts Numbers(int k) const {
    return Packed(Lanes(k, row.flip), Lanes(k + kFloatLanes, row.flip));
  }
#endif
};

#if HWY_TARGET != HWY_SCALAR
template <int kPieces, template <int> class Cursor>
struct PieceLoader : Cursor<kPieces> {
  HWY_INLINE Shorts Bits(int number, int k) const {
    const CodePiece& own = this->piece[number];
    const ByteLanes d;
    const auto window = [&](int half) TFMT_INLINE_LAMBDA {
      return hn::LoadDup128(d, this->record + own.windows[half]);
    };
    const auto shuffle = hn::Load(d, own.shuffle.data() + 2 * k);
    auto bytes = hn::TableLookupBytes(window(k / kWindowCodes), shuffle);
#if HWY_TARGET == HWY_AVX3
    bytes.raw = _mm512_mask_shuffle_epi8(bytes.raw, 0xFF00FF00FF00FF00, window(1).raw, shuffle.raw);
#endif
    const Shorts moved = hn::MulHigh(hn::BitCast(ShortLanes(), bytes),
                                     hn::Load(ShortLanes(), own.multipliers.data() + k));
    return hn::And(moved, hn::Set(ShortLanes(), this->row.masks[number]));
  }
  HWY_INLINE Shorts Numbers(int k) const {
    const Shorts first = hn::Xor(Bits(0, k), hn::Set(ShortLanes(), this->row.flip));
    if constexpr (kPieces == 2) return hn::Xor(first, Bits(1, k));
    return first;
  }
  HWY_INLINE FloatPair Pair(int k) const {
    return Unpacked(Numbers(k), hn::Set(ShortLanes(), kLoadedBits >> 16));
  }
};
#endif

// Returns `pick(std::type_identity<Loader>())` for the loader of `shape`, which is not kFloats.
template <typename Pick>
auto WithLoader([[maybe_unused]] CodeShape shape, Pick pick) {
#if HWY_TARGET != HWY_SCALAR
  if (shape == CodeShape::kWords) return pick(std::type_identity<LaneLoader<int32_t>>());
  if (shape == CodeShape::kOnePiece) return pick(std::type_identity<PieceLoader<1, StepCursor>>());
  if (shape == CodeShape::kTwoPieces) return pick(std::type_identity<PieceLoader<2, StepCursor>>());
  if (shape == CodeShape::kOnePieceEach)
    return pick(std::type_identity<PieceLoader<1, RecordCursor>>());
  if (shape == CodeShape::kTwoPiecesEach)
    return pick(std::type_identity<PieceLoader<2, RecordCursor>>());
#endif
  return pick(std::type_identity<LaneLoader<uint8_t>>());
}

// Calls `step(i, group)` for the step at each value i, whose first group is `group`. kGroup is 1,
// 16, or kCodeStep for all its multiples.
template <int kGroup, typename Visit>
HWY_INLINE void ForEachStep(int64_t group_size, int64_t count, Prefetcher& shared, Visit step) {
  // Reporting after every step would cost as much as a step.
  constexpr int64_t kReported = 16 * kCodeStep;
  int64_t group = 0;
  int64_t group_end = group_size;
  for (int64_t i = 0; i < count;) {
    const int64_t end = std::min(i + kReported, count);
    Prefetcher prefetcher = shared;
    prefetcher.Advance((end - i) * int64_t{sizeof(float)});
    shared = prefetcher;
    while (i < end) {
      step(i, group);
      i += kCodeStep;
      if constexpr (kGroup == kCodeStep) {
        if (i < group_end) continue;
        group_end += group_size;
      }
      group += kCodeStep / kGroup;
    }
  }
}

// One term for the values of a step. It is read before the step stores anything, since a store
// could change it for all that the compiler knows.
template <int kGroup>
class StepTerm {
 public:
  HWY_INLINE StepTerm(const float* numbers, int64_t group) : numbers_(numbers + group) {
    if constexpr (kGroup > 1) halves_[0] = halves_[1] = Splat(numbers_[0]);
    if constexpr (kGroup == kWindowCodes) halves_[1] = Splat(numbers_[1]);
  }
  // For the values from k on.
  HWY_INLINE Floats operator[](int k) const {
    if constexpr (kGroup == 1) return hn::LoadU(FloatTag(), numbers_ + k);
    return halves_[k / kWindowCodes];
  }

 private:
  const float* numbers_;
  Floats halves_[2];
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare.
#define TFMT_EACH_PAIR(k) _Pragma("GCC unroll 4") for (int k = 0; k < kCodeStep; k += kPairLanes)

}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TFMT_CPU_KERNELS_CODES_INL_H_
