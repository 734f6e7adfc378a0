// Vectors of f32 and s32 lanes, and moving them to and from memory that may be misaligned.

// Included once per target.
#if defined(TFMT_CPU_KERNELS_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TFMT_CPU_KERNELS_VECTORS_INL_H_
#undef TFMT_CPU_KERNELS_VECTORS_INL_H_
#else
#define TFMT_CPU_KERNELS_VECTORS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstring>

#define TFMT_UNROLL _Pragma("GCC unroll 32")
#define TFMT_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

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
HWY_INLINE auto IsNan(Floats v) { return hn::RebindMask(IntTag(), hn::IsNaN(v)); }

// Hides how an address or index was computed. Otherwise the compiler keeps each value that follows
// from it in a register of its own, and runs out of them.
template <typename T>
HWY_INLINE T Opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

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

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

// These targets narrow two vectors for the price of one, which Highway 1.0 has no operation for.
template <typename T>
inline constexpr int kVectorsPerStore = 4 / sizeof(T);

// The name of an intrinsic for whole vectors.
#undef TFMT_X86
#if HWY_TARGET == HWY_AVX2
#define TFMT_X86(name) _mm256_##name
#else
#define TFMT_X86(name) _mm512_##name
#endif

// Stores lanes as T, saturated.
template <typename T>
HWY_INLINE void StoreInts(const Ints (&v)[kVectorsPerStore<T>], uint8_t* array, int64_t i) {
  Ints all = v[0];
  if constexpr (sizeof(T) == 2) {
    all.raw = std::is_signed_v<T> ? TFMT_X86(packs_epi32)(all.raw, v[1].raw)
                                  : TFMT_X86(packus_epi32)(all.raw, v[1].raw);
  } else if constexpr (sizeof(T) == 1) {
    const auto low = TFMT_X86(packs_epi32)(all.raw, v[1].raw);
    const auto high = TFMT_X86(packs_epi32)(v[2].raw, v[3].raw);
    all.raw =
        std::is_signed_v<T> ? TFMT_X86(packs_epi16)(low, high) : TFMT_X86(packus_epi16)(low, high);
  }
  if constexpr (sizeof(T) < 4) {
    // Each block of 16 bytes now has a share of every vector. This brings the shares together.
    static constexpr auto kOrder = [] {
      constexpr int kShare = sizeof(T);
      constexpr int kEach = kFloatLanes / kVectorsPerStore<T>;
      std::array<int32_t, kFloatLanes> order{};
      for (int k = 0; k < kFloatLanes; ++k)
        order[k] = k % kEach / kShare * 4 + k / kEach * kShare + k % kShare;
      return order;
    }();
    all = hn::TableLookupLanes(all, hn::SetTableIndices(IntTag(), kOrder.data()));
  }
  StoreLanes(all, IntTag(), array + i * sizeof(T), 0);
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

template <int kShift>
HWY_INLINE Ints ShiftDown(Ints v) {
  const hn::RebindToUnsigned<IntTag> d;
  return hn::BitCast(IntTag(), hn::ShiftRight<kShift>(hn::BitCast(d, v)));
}

// To the nearest whole number, ties to even.
HWY_INLINE Floats RoundEven(Floats v) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_SSE4
  return hn::Round(v);
#else
  const Floats size = hn::Abs(v);
  const Floats whole = Splat(0x1p23F);
  return hn::IfThenElse(hn::Lt(size, whole), hn::CopySignToAbs(size + whole - whole, v), v);
#endif
}

// a > b ? a : b, and a < b ? a : b. So a NaN gives b, which is what x86's instructions do.
template <class V>
HWY_INLINE V Greater(V a, V b) {
  return HWY_ARCH_X86 && kFloatLanes > 1 ? hn::Max(a, b) : hn::IfThenElse(hn::Gt(a, b), a, b);
}

template <class V>
HWY_INLINE V Lesser(V a, V b) {
  return HWY_ARCH_X86 && kFloatLanes > 1 ? hn::Min(a, b) : hn::IfThenElse(hn::Lt(a, b), a, b);
}

// `result`, or a NaN where `x` is one.
template <class V>
HWY_INLINE V KeepNan(V x, V result) {
  const hn::DFromV<V> d;
  return hn::Or(result, hn::VecFromMask(d, hn::IsNaN(x)));
}

}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TFMT_CPU_KERNELS_VECTORS_INL_H_
