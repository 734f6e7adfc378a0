// Loading any narrow dtype as f32 lanes, and storing those back, by the rules in docs/compute.md.
// Highway's own conversions are used only where they keep those rules on every target.

// Included once per target.
#if defined(TFMT_COMPUTE_KERNELS_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TFMT_COMPUTE_KERNELS_LANES_INL_H_
#undef TFMT_COMPUTE_KERNELS_LANES_INL_H_
#else
#define TFMT_COMPUTE_KERNELS_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>

#include "compute/kernels/step.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::CappedTag<float, 16>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;

inline constexpr int64_t kFloatLanes = hn::MaxLanes(FloatTag());

HWY_INLINE Floats Splat(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE Ints Splat(int32_t value) { return hn::Set(IntTag(), value); }
HWY_INLINE Ints BitsOf(Floats v) { return hn::BitCast(IntTag(), v); }
HWY_INLINE Floats FromBits(Ints v) { return hn::BitCast(FloatTag(), v); }
HWY_INLINE auto IsNan(Floats v) { return hn::RebindMask(IntTag(), hn::Not(hn::Eq(v, v))); }

// Element i of an array of T that may be misaligned.
template <typename T>
HWY_INLINE T LoadOne(const uint8_t* array, int64_t i) {
  T value;
  std::memcpy(&value, array + i * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
HWY_INLINE void StoreOne(T value, uint8_t* array, int64_t i) {
  std::memcpy(array + i * sizeof(T), &value, sizeof(T));
}

// The lanes from element i on. They pass through bytes, which need no alignment.
template <class D>
HWY_INLINE hn::Vec<D> LoadLanes(D d, const uint8_t* array, int64_t i) {
  using T = hn::TFromD<D>;
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(d, LoadOne<T>(array, i));
#else
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), array + i * sizeof(T)));
#endif
}

template <class D>
HWY_INLINE void StoreLanes(hn::Vec<D> v, D /*d*/, uint8_t* array, int64_t i) {
#if HWY_TARGET == HWY_SCALAR
  StoreOne(hn::GetLane(v), array, i);
#else
  const hn::Repartition<uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, array + i * sizeof(hn::TFromD<D>));
#endif
}

template <typename T>
HWY_INLINE Ints LoadInts(const uint8_t* array, int64_t i) {
  return hn::PromoteTo(IntTag(), LoadLanes(hn::Rebind<T, IntTag>(), array, i));
}

#if HWY_TARGET == HWY_AVX2

// AVX2 narrows two vectors for the price of one, which Highway 1.0 has no operation for.
template <typename T>
inline constexpr int kVectorsPerStore = 4 / sizeof(T);

// Stores lanes as T, saturated.
template <typename T>
HWY_INLINE void StoreInts(const Ints (&v)[kVectorsPerStore<T>], uint8_t* array, int64_t i) {
  __m256i all = v[0].raw;
  if constexpr (sizeof(T) == 2) {
    all = std::is_signed_v<T> ? _mm256_packs_epi32(all, v[1].raw)
                              : _mm256_packus_epi32(all, v[1].raw);
    all = _mm256_permute4x64_epi64(all, 0xD8);
  } else if constexpr (sizeof(T) == 1) {
    const __m256i low = _mm256_packs_epi32(all, v[1].raw);
    const __m256i high = _mm256_packs_epi32(v[2].raw, v[3].raw);
    all = std::is_signed_v<T> ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
    all = _mm256_permutevar8x32_epi32(all, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }
  StoreLanes(Ints{all}, IntTag(), array + i * sizeof(T), 0);
}

#else

template <typename T>
inline constexpr int kVectorsPerStore = 1;

template <typename T>
HWY_INLINE void StoreInts(const Ints (&v)[1], uint8_t* array, int64_t i) {
  const hn::Rebind<T, IntTag> d;
  if constexpr (sizeof(T) == 4) {
    StoreLanes(v[0], d, array, i);
  } else {
    StoreLanes(hn::DemoteTo(d, v[0]), d, array, i);
  }
}

#endif

// To the nearest whole number, ties to even.
HWY_INLINE Floats RoundEven(Floats v) {
  const Floats size = hn::Abs(v);
  const Floats whole = Splat(0x1p23F);
  return hn::IfThenElse(hn::Lt(size, whole), hn::CopySignToAbs(size + whole - whole, v), v);
}

// Lanes<dtype> has Load(array, i), and Encode(v), whose lanes are stored as its type Stored.
template <DType kType>
struct Lanes;

template <>
struct Lanes<DType::kF32> {
  static HWY_INLINE Floats Load(const uint8_t* array, int64_t i) {
    return LoadLanes(FloatTag(), array, i);
  }
  using Stored = int32_t;
  static HWY_INLINE Ints Encode(Floats v) { return BitsOf(v); }
};

// An integer of kBits, held in a T.
template <typename T, int kBits>
struct IntegerLanes {
  static constexpr int kLowest = std::is_signed_v<T> ? -(1 << (kBits - 1)) : 0;

  static HWY_INLINE Floats Load(const uint8_t* array, int64_t i) {
    Ints v = LoadInts<T>(array, i);
    if constexpr (kBits < 8) v = hn::And(v - Splat(kLowest), Splat(15)) + Splat(kLowest);
    return hn::ConvertTo(FloatTag(), v);
  }

  using Stored = T;
  static HWY_INLINE Ints Encode(Floats v) {
    const Floats highest = Splat(float{kLowest + (1 << kBits) - 1});
#if HWY_TARGET == HWY_AVX2
    // Here the minimum passes NaN on, and NaN and overflow convert to the lowest int.
    if constexpr (kBits >= 8) {
      if constexpr (kLowest < 0) v = hn::IfThenElseZero(hn::Eq(v, v), v);
      return Ints{_mm256_cvtps_epi32(_mm256_min_ps(highest.raw, v.raw))};
    }
#endif
    v = hn::Min(hn::Max(hn::IfThenElseZero(hn::Eq(v, v), v), Splat(float{kLowest})), highest);
    // Adding this leaves the rounded number in the low bits.
    const Floats shifter = Splat(0x1.8p23F);
    return BitsOf(v + shifter) - BitsOf(shifter);
  }
};

template <>
struct Lanes<DType::kU4> : IntegerLanes<uint8_t, 4> {};
template <>
struct Lanes<DType::kS4> : IntegerLanes<int8_t, 4> {};
template <>
struct Lanes<DType::kU8> : IntegerLanes<uint8_t, 8> {};
template <>
struct Lanes<DType::kS8> : IntegerLanes<int8_t, 8> {};
template <>
struct Lanes<DType::kU16> : IntegerLanes<uint16_t, 16> {};
template <>
struct Lanes<DType::kS16> : IntegerLanes<int16_t, 16> {};

template <>
struct Lanes<DType::kBool> {
  static HWY_INLINE Floats Load(const uint8_t* array, int64_t i) {
    return hn::ConvertTo(FloatTag(), hn::Min(LoadInts<uint8_t>(array, i), Splat(1)));
  }
  using Stored = uint8_t;
  static HWY_INLINE Ints Encode(Floats v) { return hn::Min(BitsOf(hn::Abs(v)), Splat(1)); }
};

template <>
struct Lanes<DType::kS32> {
  // Rounds to odd, for the sake of a narrower target.
  static HWY_INLINE Floats Load(const uint8_t* array, int64_t i) {
    const Ints v = LoadLanes(IntTag(), array, i);
    const Ints low = Splat(0xFF);
    const Ints odd = hn::AndNot(low, hn::Or(v, hn::And(v, low) + low));
    const auto large = hn::Or(hn::Gt(v, Splat(1 << 24)), hn::Lt(v, Splat(-(1 << 24))));
    return hn::ConvertTo(FloatTag(), hn::IfThenElse(large, odd, v));
  }

  using Stored = int32_t;
  static HWY_INLINE Ints Encode(Floats v) {
    v = hn::IfThenElseZero(hn::Eq(v, v), v);
    const Floats inside = hn::Min(hn::Max(v, Splat(-0x1p31F)), Splat(0x1.fffffep30F));
    const auto above = hn::RebindMask(IntTag(), hn::Gt(v, inside));
    const Ints whole = hn::ConvertTo(IntTag(), RoundEven(inside));
    return hn::IfThenElse(above, Splat(INT32_MAX), whole);
  }
};

template <int kShift>
HWY_INLINE Ints ShiftDown(Ints v) {
  const hn::RebindToUnsigned<IntTag> d;
  return hn::BitCast(IntTag(), hn::ShiftRight<kShift>(hn::BitCast(d, v)));
}

// `bits` rounded to nearest even at bit kShift. The bits below that are left meaningless.
template <int kShift>
HWY_INLINE Ints RoundAt(Ints bits) {
  return bits + hn::And(ShiftDown<kShift>(bits), Splat(1)) + Splat((1 << (kShift - 1)) - 1);
}

template <>
struct Lanes<DType::kBF16> {
  static HWY_INLINE Floats Load(const uint8_t* array, int64_t i) {
    return FromBits(hn::ShiftLeft<16>(LoadInts<uint16_t>(array, i)));
  }
  using Stored = int16_t;
  static HWY_INLINE Ints Encode(Floats v) {
    return hn::ShiftRight<16>(hn::Or(RoundAt<16>(BitsOf(v)), hn::VecFromMask(IntTag(), IsNan(v))));
  }
};

// A float of fewer exponent bits than f32. The codes here are without the sign.
struct SmallFloat {
  int bits;
  int mantissa;
  int bias;
  int top;      // What overflow gives.
  int special;  // The first infinity or NaN, or one past all codes.
  int nan;      // What NaN gives.
};

// Such a float, held in a T.
template <typename T, SmallFloat kFormat>
struct SmallFloatLanes {
  static constexpr int kSignBit = kFormat.bits - 1;
  static constexpr int kMantissa = kFormat.mantissa;
  static constexpr int kShift = 23 - kMantissa;
  static constexpr int kRebias = (127 - kFormat.bias) << 23;
  static constexpr int kSmallestBits = kRebias - ((kMantissa - 1) << 23);  // Of a subnormal.

  static HWY_INLINE Floats Load(const uint8_t* array, int64_t i) {
    const Ints code = LoadInts<T>(array, i);
    const Ints size = hn::And(code, Splat((1 << kSignBit) - 1));
    const Ints shifted = hn::ShiftLeft<kShift>(size);
    const Floats subnormal = hn::ConvertTo(FloatTag(), size) * FromBits(Splat(kSmallestBits));
    Ints bits = shifted + Splat(kRebias);
    bits = hn::IfThenElse(hn::Lt(size, Splat(1 << kMantissa)), BitsOf(subnormal), bits);
    bits = hn::IfThenElse(hn::Lt(size, Splat(kFormat.special)), bits,
                          hn::Or(shifted, Splat(0x7F800000)));
    return FromBits(hn::Or(bits, hn::ShiftLeft<31>(ShiftDown<kSignBit>(code))));
  }

  using Stored = T;
  static HWY_INLINE Ints Encode(Floats v) {
    const Ints size = BitsOf(hn::Abs(v));
    // The last bit of this number is worth the smallest subnormal.
    const Ints shifter = Splat(kSmallestBits + (23 << 23));
    const Ints subnormal = BitsOf(hn::Abs(v) + FromBits(shifter)) - shifter;
    const Ints normal =
        hn::Min(ShiftDown<kShift>(RoundAt<kShift>(size - Splat(kRebias))), Splat(kFormat.top));
    Ints code = hn::IfThenElse(hn::Lt(size, Splat(kRebias + (1 << 23))), subnormal, normal);
    code = hn::IfThenElse(IsNan(v), Splat(kFormat.nan), code);
    code = hn::Or(code, hn::ShiftLeft<kSignBit>(ShiftDown<31>(BitsOf(v))));
    // Without a NaN of its own it gives 0, as an integer does.
    return kFormat.nan == 0 ? hn::IfThenZeroElse(IsNan(v), code) : code;
  }
};

template <>
struct Lanes<DType::kF8E4M3>
    : SmallFloatLanes<
          uint8_t,
          SmallFloat{
              .bits = 8, .mantissa = 3, .bias = 7, .top = 0x7E, .special = 0x7F, .nan = 0x7F}> {};
template <>
struct Lanes<DType::kF8E5M2>
    : SmallFloatLanes<
          uint8_t,
          SmallFloat{
              .bits = 8, .mantissa = 2, .bias = 15, .top = 0x7B, .special = 0x7C, .nan = 0x7E}> {};
template <>
struct Lanes<DType::kF4E2M1>
    : SmallFloatLanes<uint8_t,
                      SmallFloat{
                          .bits = 4, .mantissa = 1, .bias = 1, .top = 7, .special = 8, .nan = 0}> {
};

// An 8-bit float whose only NaN has the code that -0 would have.
template <int kMantissa, int kBias>
struct UnsignedZeroLanes {
  using Finite = SmallFloatLanes<
      uint8_t,
      SmallFloat{
          .bits = 8, .mantissa = kMantissa, .bias = kBias, .top = 0x7F, .special = 0x80, .nan = 0}>;

  static HWY_INLINE Floats Load(const uint8_t* array, int64_t i) {
    const Ints bits = BitsOf(Finite::Load(array, i));
    return FromBits(hn::IfThenElse(hn::Eq(bits, Splat(INT32_MIN)), Splat(0x7FC00000), bits));
  }

  using Stored = uint8_t;
  static HWY_INLINE Ints Encode(Floats v) {
    const Ints code = Finite::Encode(v);
    return hn::IfThenElse(IsNan(v), Splat(0x80),
                          hn::IfThenZeroElse(hn::Eq(code, Splat(0x80)), code));
  }
};

template <>
struct Lanes<DType::kF8E4M3FNUZ> : UnsignedZeroLanes<3, 8> {};
template <>
struct Lanes<DType::kF8E5M2FNUZ> : UnsignedZeroLanes<2, 16> {};

// The code is f32's exponent field, except that code 0 is 2^-127, a subnormal there.
template <>
struct Lanes<DType::kF8E8M0> {
  static constexpr int kHalf = 1 << 22;

  static HWY_INLINE Floats Load(const uint8_t* array, int64_t i) {
    const Ints code = LoadInts<uint8_t>(array, i);
    const auto at_end = hn::Or(hn::Eq(code, Splat(0)), hn::Eq(code, Splat(0xFF)));
    return FromBits(hn::Or(hn::ShiftLeft<23>(code), hn::IfThenElseZero(at_end, Splat(kHalf))));
  }

  using Stored = uint8_t;
  static HWY_INLINE Ints Encode(Floats v) {
    const Ints size = BitsOf(hn::Abs(v));
    Ints code = hn::Min(ShiftDown<23>(size + Splat(kHalf)), Splat(0xFE));
    code = hn::IfThenZeroElse(hn::Lt(size, Splat(kHalf + kHalf / 2)), code);
    return hn::IfThenElse(hn::RebindMask(IntTag(), hn::Ge(v, Splat(0.0F))), code, Splat(0xFF));
  }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64)
template <>
struct Lanes<DType::kF16> {
  using Halves = hn::Rebind<hwy::float16_t, FloatTag>;
  static HWY_INLINE Floats Load(const uint8_t* array, int64_t i) {
    return hn::PromoteTo(FloatTag(), LoadLanes(Halves(), array, i));
  }
  // In place of Encode.
  static HWY_INLINE void Store(Floats v, uint8_t* array, int64_t i) {
    StoreLanes(hn::DemoteTo(Halves(), v), Halves(), array, i);
  }
};
#else
template <>
struct Lanes<DType::kF16> : SmallFloatLanes<uint16_t, SmallFloat{.bits = 16,
                                                                 .mantissa = 10,
                                                                 .bias = 15,
                                                                 .top = 0x7C00,
                                                                 .special = 0x7C00,
                                                                 .nan = 0x7E00}> {};
#endif

// Stores `source(i)`, the lanes from element i on, for all of `count` elements.
template <class To, class Source>
HWY_INLINE void StoreEach(const Source& source, uint8_t* array, int64_t count) {
  if constexpr (requires { typename To::Stored; }) {
    constexpr int kVectors = kVectorsPerStore<typename To::Stored>;
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; i += kVectors * kFloatLanes) {
      Ints v[kVectors];
#pragma GCC unroll 4
      for (int k = 0; k < kVectors; ++k) v[k] = To::Encode(source(i + k * kFloatLanes));
      StoreInts<typename To::Stored>(v, array, i);
    }
  } else {
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; i += kFloatLanes) To::Store(source(i), array, i);
  }
}

}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TFMT_COMPUTE_KERNELS_LANES_INL_H_
