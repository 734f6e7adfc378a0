// Turning the stored numbers of each narrow dtype into f32 lanes and back, by the rules in
// docs/compute.md. Highway's own conversions are used only where they keep those rules.

// Included once per target.
#if defined(TFMT_CPU_KERNELS_CODECS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TFMT_CPU_KERNELS_CODECS_INL_H_
#undef TFMT_CPU_KERNELS_CODECS_INL_H_
#else
#define TFMT_CPU_KERNELS_CODECS_INL_H_
#endif

#include <algorithm>

#include "cpu/kernels/vectors-inl.h"
#include "tfmt/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {

// The lanes of T at `at`, widened.
template <typename T>
HWY_INLINE Ints LoadStored(const uint8_t* at) {
  if constexpr (sizeof(T) == 4) {
    return LoadLanes(IntTag(), at, 0);
  } else {
    return hn::PromoteTo(IntTag(), LoadLanes(hn::Rebind<T, IntTag>(), at, 0));
  }
}

// Codec<dtype> has Decode and Encode, between floats and integer lanes that are stored as its type
// Stored. If it lacks one, the lanes have the bits of the floats. It may also have Load or Store,
// which go straight between floats and memory, and EncodeExact for values that need no rounding.
template <DType kType>
struct Codec;

template <>
struct Codec<DType::kF32> {
  using Stored = int32_t;
};

// An integer of kBits, held in the low bits of a T.
template <typename T, int kBits>
struct IntegerCodec {
  using Stored = T;
  static constexpr int kLowest = std::is_signed_v<T> ? -(1 << (kBits - 1)) : 0;

  static HWY_INLINE Floats Decode(Ints v) {
    if constexpr (kBits < 8) {
      v = kLowest < 0 ? hn::ShiftRight<28>(hn::ShiftLeft<28>(v)) : hn::And(v, Splat(15));
    }
    return hn::ConvertTo(FloatTag(), v);
  }

  static HWY_INLINE Ints Encode(Floats v) {
    const Floats highest = Splat(float{kLowest + (1 << kBits) - 1});
    if constexpr (kLowest < 0) v = hn::IfThenElseZero(hn::Eq(v, v), v);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    // Here NaN and overflow convert to the lowest int, which a store of whole bytes saturates.
    if constexpr (kBits < 8) v = Greater(v, Splat(float{kLowest}));
    return Ints{TFMT_X86(cvtps_epi32)(Lesser(highest, v).raw)};
#else
    v = Lesser(Greater(v, Splat(float{kLowest})), highest);
    // Adding this leaves the rounded number in the low bits.
    const Floats shifter = Splat(0x1.8p23F);
    return BitsOf(v + shifter) - BitsOf(shifter);
#endif
  }
};

template <>
struct Codec<DType::kU4> : IntegerCodec<uint8_t, 4> {};
template <>
struct Codec<DType::kS4> : IntegerCodec<int8_t, 4> {};
template <>
struct Codec<DType::kU8> : IntegerCodec<uint8_t, 8> {};
template <>
struct Codec<DType::kS8> : IntegerCodec<int8_t, 8> {};
template <>
struct Codec<DType::kU16> : IntegerCodec<uint16_t, 16> {};
template <>
struct Codec<DType::kS16> : IntegerCodec<int16_t, 16> {};

template <>
struct Codec<DType::kBool> {
  using Stored = uint8_t;
  static HWY_INLINE Floats Decode(Ints v) {
    return hn::ConvertTo(FloatTag(), hn::Min(v, Splat(1)));
  }
  static HWY_INLINE Ints Encode(Floats v) { return hn::Min(BitsOf(hn::Abs(v)), Splat(1)); }
};

template <>
struct Codec<DType::kS32> {
  using Stored = int32_t;

  // Rounds to odd, for the sake of a narrower target.
  static HWY_INLINE Floats Decode(Ints v) {
    const Ints low = Splat(0xFF);
    const Ints odd = hn::AndNot(low, hn::Or(v, hn::And(v, low) + low));
    const auto large = hn::Or(hn::Gt(v, Splat(1 << 24)), hn::Lt(v, Splat(-(1 << 24))));
    return hn::ConvertTo(FloatTag(), hn::IfThenElse(large, odd, v));
  }

  static HWY_INLINE Ints Encode(Floats v) {
    v = hn::IfThenElseZero(hn::Eq(v, v), v);
    const Floats inside = hn::Min(hn::Max(v, Splat(-0x1p31F)), Splat(0x1.fffffep30F));
    const auto above = hn::RebindMask(IntTag(), hn::Gt(v, inside));
    const Ints whole = hn::ConvertTo(IntTag(), RoundEven(inside));
    return hn::IfThenElse(above, Splat(INT32_MAX), whole);
  }
};

template <>
struct Codec<DType::kBF16> {
  using Stored = int16_t;
  static HWY_INLINE Floats Decode(Ints v) { return FromBits(hn::ShiftLeft<16>(v)); }
  static HWY_INLINE Floats Load(const uint8_t* at) { return Decode(LoadStored<Stored>(at)); }
  static HWY_INLINE Ints Encode(Floats v) {
    const Ints rounded = BitsOf(v) + hn::And(ShiftDown<16>(BitsOf(v)), Splat(1)) + Splat(0x7FFF);
    return EncodeExact(KeepNan(v, FromBits(rounded)));
  }
  static HWY_INLINE Ints EncodeExact(Floats v) { return hn::ShiftRight<16>(BitsOf(v)); }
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

// Such a float, held in the low bits of a T.
template <typename T, SmallFloat kFormat>
struct SmallFloatCodec {
  using Stored = T;
  static constexpr int kSignBit = kFormat.bits - 1;
  static constexpr int kSizeMask = (1 << kSignBit) - 1;
  static constexpr int kShift = 23 - kFormat.mantissa;
  static constexpr int kRebias = (127 - kFormat.bias) << 23;
  static constexpr int kLeastExponent = 128 - kFormat.bias;  // In f32, of the least normal number.

  static HWY_INLINE Floats Decode(Ints code) {
    const Ints size = hn::And(code, Splat(kSizeMask));
    const Ints shifted = hn::ShiftLeft<kShift>(size);
    const Floats normal = FromBits(shifted + Splat(kRebias));
    // This is the smaller of the two exactly if the exponent is 0.
    const Floats subnormal = normal + normal - FromBits(Splat(kLeastExponent << 23));
    Ints bits = BitsOf(Lesser(normal, subnormal));
    if constexpr (kFormat.special <= kSizeMask) {
      bits = hn::IfThenElse(hn::Lt(size, Splat(kFormat.special)), bits,
                            hn::Or(shifted, Splat(0x7F800000)));
    }
    return hn::CopySignToAbs(FromBits(bits), FromBits(hn::ShiftLeft<31 - kSignBit>(code)));
  }

  static HWY_INLINE Ints Encode(Floats v) {
    const Ints size = hn::Min(BitsOf(hn::Abs(v)), Splat((kFormat.top << kShift) + kRebias));
    // The last bit of `shifter` is worth the last bit of the result, so adding it rounds. Its low
    // bits already hold the result's exponent.
    const Ints exponent = hn::Max(hn::ShiftRight<23>(size), Splat(kLeastExponent));
    const Ints shifter = exponent * Splat((1 << 23) + (1 << kFormat.mantissa)) +
                         Splat((kShift << 23) - (kLeastExponent << kFormat.mantissa));
    Ints code = hn::And(BitsOf(FromBits(size) + FromBits(shifter)), Splat(kSizeMask));
    code = hn::Or(code, hn::ShiftLeft<kSignBit>(ShiftDown<31>(BitsOf(v))));
    // Without a NaN of its own it gives 0, as an integer does.
    if constexpr (kFormat.nan == 0) return hn::IfThenZeroElse(IsNan(v), code);
    return hn::IfThenElse(IsNan(v), Splat(kFormat.nan), code);
  }
};

using E4M3Codec = SmallFloatCodec<uint8_t, SmallFloat{8, 3, 7, 0x7E, 0x7F, 0x7F}>;
using E5M2Codec = SmallFloatCodec<uint8_t, SmallFloat{8, 2, 15, 0x7B, 0x7C, 0x7E}>;
using HalfCodec = SmallFloatCodec<uint16_t, SmallFloat{16, 10, 15, 0x7C00, 0x7C00, 0x7E00}>;

template <>
struct Codec<DType::kF4E2M1> : SmallFloatCodec<uint8_t, SmallFloat{4, 1, 1, 7, 8, 0}> {};

// An 8-bit float whose only NaN has the code that -0 would have.
template <int kMantissa, int kBias>
struct UnsignedZeroCodec {
  using Stored = uint8_t;
  using Finite = SmallFloatCodec<uint8_t, SmallFloat{8, kMantissa, kBias, 0x7F, 0x80, 0}>;

  static HWY_INLINE Floats Decode(Ints code) {
    const Ints bits = BitsOf(Finite::Decode(code));
    return FromBits(hn::IfThenElse(hn::Eq(bits, Splat(INT32_MIN)), Splat(0x7FC00000), bits));
  }

  static HWY_INLINE Ints Encode(Floats v) {
    const Ints code = Finite::Encode(v);
    return hn::IfThenElse(IsNan(v), Splat(0x80),
                          hn::IfThenZeroElse(hn::Eq(code, Splat(0x80)), code));
  }
};

template <>
struct Codec<DType::kF8E4M3FNUZ> : UnsignedZeroCodec<3, 8> {};
template <>
struct Codec<DType::kF8E5M2FNUZ> : UnsignedZeroCodec<2, 16> {};

// The code is f32's exponent field, except that code 0 is 2^-127, a subnormal there.
template <>
struct Codec<DType::kF8E8M0> {
  static constexpr int kHalf = 1 << 22;

  static HWY_INLINE Floats Decode(Ints code) {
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

// These targets convert f16 in hardware, and two of the 8-bit floats are shortened f16.
using HalfTag = hn::Rebind<hwy::float16_t, FloatTag>;
using ShortTag = hn::Rebind<int16_t, FloatTag>;

HWY_INLINE Floats FromHalves(hn::Vec<ShortTag> bits) {
  return hn::PromoteTo(FloatTag(), hn::BitCast(HalfTag(), bits));
}

HWY_INLINE hn::Vec<ShortTag> LoadShorts(const uint8_t* bytes) {
  return hn::PromoteTo(ShortTag(), LoadLanes(hn::Rebind<int8_t, FloatTag>(), bytes, 0));
}

template <>
struct Codec<DType::kF16> {
  using Stored = uint16_t;
  static HWY_INLINE Floats Load(const uint8_t* at) {
    return FromHalves(LoadLanes(ShortTag(), at, 0));
  }
  static HWY_INLINE void Store(Floats v, uint8_t* at) {
    StoreLanes(hn::DemoteTo(HalfTag(), v), HalfTag(), at, 0);
  }
};

template <>
struct Codec<DType::kF8E5M2> : E5M2Codec {
  static HWY_INLINE Floats Load(const uint8_t* at) {
    return FromHalves(hn::ShiftLeft<8>(LoadShorts(at)));
  }
};

template <>
struct Codec<DType::kF8E4M3> : E4M3Codec {
  static HWY_INLINE Floats Load(const uint8_t* at) {
    // Bit 14 holds a copy of the sign. It must be set only for NaN, whose bits carry into it.
    const ShortTag d;
    const auto bits = hn::ShiftLeft<7>(LoadShorts(at));
    return FromHalves(hn::Xor(bits, hn::And(bits + hn::Set(d, 0x80), hn::Set(d, 0x4000)))) *
           Splat(256.F);
  }
};

#else

template <>
struct Codec<DType::kF16> : HalfCodec {};
template <>
struct Codec<DType::kF8E5M2> : E5M2Codec {};
template <>
struct Codec<DType::kF8E4M3> : E4M3Codec {};

#endif

template <class C>
concept LoadsFloats = requires {
  &C::Load;
};
template <class C>
concept StoresFloats = requires {
  &C::Store;
};
template <class C>
concept Decodes = !LoadsFloats<C> && requires {
  &C::Decode;
};
template <class C>
concept Encodes = requires {
  &C::Encode;
};

template <DType kType>
HWY_INLINE Floats LoadFloats(const uint8_t* at) {
  using C = Codec<kType>;
  if constexpr (LoadsFloats<C>) {
    return C::Load(at);
  } else if constexpr (Decodes<C>) {
    return C::Decode(LoadStored<typename C::Stored>(at));
  } else {
    return LoadLanes(FloatTag(), at, 0);
  }
}

// The element at `at`, in every lane.
template <class C>
HWY_INLINE Floats SplatFloats(const uint8_t* at) {
  using T = typename C::Stored;
  if constexpr (requires { &C::Decode; }) {
    return C::Decode(Splat(int32_t{LoadOne<T>(at, 0)}));
  } else if constexpr (LoadsFloats<C>) {
    const hn::Rebind<T, FloatTag> d;
    uint8_t copies[kFloatLanes * sizeof(T)];
    StoreLanes(hn::Set(d, LoadOne<T>(at, 0)), d, copies, 0);
    return C::Load(copies);
  } else {
    return Splat(LoadOne<float>(at, 0));
  }
}

}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TFMT_CPU_KERNELS_CODECS_INL_H_
