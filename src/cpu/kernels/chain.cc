// The stages that start and end a chain.

#include "cpu/kernels/chain.h"

#include "cpu/kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/chain.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/codecs-inl.h"
#include "cpu/kernels/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

using enum DType;

// A way to hold lanes in memory has kBits for each, and loads and stores whole strips.

// Integers, saturated to T.
template <typename T>
struct Integers {
  static constexpr int kBits = 8 * sizeof(T);
  static HWY_INLINE Floats Load(const uint8_t* at) { return FromBits(LoadStored<T>(at)); }
  static HWY_INLINE Floats LoadSplat(const uint8_t* at) {
    return FromBits(Splat(int32_t{LoadOne<T>(at, 0)}));
  }
  static HWY_INLINE void Store(const Strip& v, uint8_t* to) {
    TFMT_UNROLL for (int k = 0; k < kStripVectors; k += kVectorsPerStore<T>) {
      Ints some[kVectorsPerStore<T>];
      TFMT_UNROLL for (int i = 0; i < kVectorsPerStore<T>; ++i) some[i] = BitsOf(v[k + i]);
      StoreInts<T>(some, to, k * kFloatLanes);
    }
  }
};

// Floats, by a codec's own Load or Store.
template <class C>
struct Converted {
  using T = typename C::Stored;
  static constexpr int kBits = 8 * sizeof(T);
  static HWY_INLINE Floats Load(const uint8_t* at) { return C::Load(at); }
  static HWY_INLINE Floats LoadSplat(const uint8_t* at) { return SplatFloats<C>(at); }
  static HWY_INLINE void Store(const Strip& v, uint8_t* to) {
    TFMT_EACH_VECTOR(k) C::Store(v[k], to + k * kFloatLanes * sizeof(T));
  }
};

#if HWY_TARGET != HWY_SCALAR
// The low four bits of each lane. A load leaves other bits above them.
struct Nibbles {
  static constexpr int kBits = 4;

  static HWY_INLINE Floats Load(const uint8_t* at) {
    alignas(64) static constexpr uint32_t kShifts[16] = {0, 4, 8, 12, 16, 20, 24, 28,
                                                         0, 4, 8, 12, 16, 20, 24, 28};
    const hn::RebindToUnsigned<IntTag> d;
    uint32_t words[2] = {};
    std::memcpy(words, at, kFloatLanes / 2);
    auto v = hn::Set(d, words[0]);
    if constexpr (kFloatLanes > 8) v = hn::IfThenElse(hn::FirstN(d, 8), v, hn::Set(d, words[1]));
    return hn::BitCast(FloatTag(), v >> hn::Load(d, kShifts));
  }

  static HWY_INLINE void Store(const Strip& v, uint8_t* to) {
    alignas(64) uint8_t bytes[kStripVectors * kFloatLanes];
    Integers<int8_t>::Store(v, bytes);
    const hn::Repartition<int16_t, IntTag> d;
    const hn::Rebind<uint8_t, decltype(d)> half;
    TFMT_UNROLL for (size_t i = 0; i < sizeof bytes / 2; i += hn::MaxLanes(d)) {
      const auto pairs = LoadLanes(d, bytes, i);
      const auto high = hn::And(hn::ShiftRight<4>(pairs), hn::Set(d, 0xF0));
      StoreLanes(hn::DemoteTo(half, hn::OrAnd(high, pairs, hn::Set(d, 0x0F))), half, to, i);
    }
  }
};
#endif

template <class C, class Memory, Access kAccess>
HWY_FLATTEN void LoadStrips(const Stage* stages, uint8_t* const* slots, int64_t vectors,
                            Prefetcher& prefetcher) {
  constexpr int kBytes = kFloatLanes * Memory::kBits / 8;
  for (Position at = {stages, slots, 0}; at.first < vectors; at.first += kStripVectors) {
    // This loop keeps so little in registers that it stores nothing around its call.
    at.first = Opaque(at.first);
    at.stage = Opaque(at.stage);
    if (!prefetcher.idle()) {
      Prefetcher own = prefetcher;
      own.Advance(sizeof(Strip));
      prefetcher = own;
    }
    at.LookAhead<kAccess, kBytes>();
    Strip v;
    TFMT_EACH_VECTOR(k) {
      const uint8_t* from = at.Vector<kAccess, kBytes>(k);
      if constexpr (kAccess == Access::kSplat) {
        v[k] = Memory::LoadSplat(from);
      } else {
        v[k] = Memory::Load(from);
      }
      if constexpr (Decodes<C>) v[k] = C::Decode(BitsOf(v[k]));
    }
    PassOn(at, v);
  }
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // Compilers leave this out after a call that takes vectors. Without it, the next SSE instruction
  // stalls, in our code or in the caller's.
  _mm256_zeroupper();
#endif
}

// Returns false if `to` is not aligned for streaming stores of kWidth bytes.
template <size_t kBytes, size_t kWidth>
HWY_INLINE bool StreamBytes(const uint8_t* from, uint8_t* to) {
  const hn::CappedTag<uint8_t, std::min(kWidth, kBytes)> d;
  if (hn::MaxLanes(d) < 16 || reinterpret_cast<uintptr_t>(to) % hn::MaxLanes(d) != 0) return false;
  TFMT_UNROLL for (size_t i = 0; i < kBytes; i += hn::MaxLanes(d)) {
    hn::Stream(hn::LoadU(d, from + i), d, to + i);
  }
  return true;
}

template <class C, class Memory, Access kAccess>
struct Store {
  static HWY_INLINE void Do(Position at, Strip& v) {
    if constexpr (Encodes<C>) {
      TFMT_EACH_VECTOR(k) v[k] = FromBits(C::Encode(v[k]));
    }
    constexpr int kBytes = kFloatLanes * Memory::kBits / 8;
    at.LookAhead<kAccess, kBytes>();
    if constexpr (kAccess == Access::kDense || kAccess == Access::kStrips)
      return Memory::Store(v, at.Vector<kAccess, kBytes>(0));
    // Compilers keep most of this in registers.
    alignas(64) uint8_t bytes[kStripVectors * kBytes];
    Memory::Store(v, bytes);
    if constexpr (kAccess == Access::kTable) {
      uint8_t* base = at.base();
      const int32_t* table = at.stage->table + at.first;
      const hn::CappedTag<uint8_t, kBytes> d;
      TFMT_UNROLL for (int k = kStripVectors - 1; k >= 0; --k) {
        if constexpr (kBytes > 16) {
          hn::StoreU(hn::LoadU(d, bytes + k * kBytes), d, base + table[k]);
        } else {
          std::memcpy(base + table[k], bytes + k * kBytes, kBytes);
        }
      }
    } else {
      uint8_t* to = at.Vector<kAccess, kBytes>(0);
      if (StreamBytes<sizeof bytes, 64>(bytes, to) || StreamBytes<sizeof bytes, 16>(bytes, to))
        return;
      std::memcpy(to, bytes, sizeof bytes);
    }
  }
};

// The codec for values that need no rounding.
template <class C>
struct Exact {
  static HWY_INLINE Ints Encode(Floats v) { return C::EncodeExact(v); }
};

template <class C, class Memory>
ChainKernel LoadOf(Access access) {
  if constexpr (Memory::kBits >= 8) {
    if (access == Access::kSplat) return LoadStrips<C, Memory, Access::kSplat>;
  }
  return access == Access::kStrips  ? LoadStrips<C, Memory, Access::kStrips>
         : access == Access::kTable ? LoadStrips<C, Memory, Access::kTable>
                                    : LoadStrips<C, Memory, Access::kDense>;
}

template <class C, class Memory>
StageKernel StoreOf(Access access) {
  return access == Access::kTable    ? AsStage<Store<C, Memory, Access::kTable>, true>()
         : access == Access::kStrips ? AsStage<Store<C, Memory, Access::kStrips>, true>()
         : access == Access::kStream ? AsStage<Store<C, Memory, Access::kStream>, true>()
                                     : AsStage<Store<C, Memory, Access::kDense>, true>();
}

// Returns `pick(codec)` for the codec of `dtype`.
template <DType... kTypes, typename Pick>
auto WithCodecAmong(DType dtype, Pick pick) {
  decltype(pick(Codec<kU4>())) kernel = nullptr;
  ((kernel = dtype == kTypes ? pick(Codec<kTypes>()) : kernel), ...);
  return kernel;
}

// Returns `pick(codec, memory)`. Packed nibbles need vectors.
template <typename Pick>
auto WithCodec(DType dtype, [[maybe_unused]] bool packed, Pick pick) {
#if HWY_TARGET != HWY_SCALAR
  if (packed)
    return WithCodecAmong<kU4, kS4, kF4E2M1>(dtype, [&](auto c) { return pick(c, Nibbles()); });
#endif
  return WithCodecAmong<kF32, kF16, kBF16, kS32, kS8, kU8, kBool, kU4, kS4, kU16, kS16, kF8E4M3,
                        kF8E5M2, kF8E4M3FNUZ, kF8E5M2FNUZ, kF8E8M0, kF4E2M1>(
      dtype, [&]<class C>(C c) { return pick(c, Integers<typename C::Stored>()); });
}

ChainKernel PickLoad(DType dtype, bool packed, Access access) {
  return WithCodec(dtype, packed, [&]<class C, class Memory>(C /*codec*/, Memory /*memory*/) {
    return LoadOf<C, std::conditional_t<LoadsFloats<C>, Converted<C>, Memory>>(access);
  });
}

StageKernel PickStore(DType dtype, bool packed, Access access, bool exact) {
  return WithCodec(dtype, packed, [&]<class C, class Memory>(C /*codec*/, Memory /*memory*/) {
    if constexpr (requires { &C::EncodeExact; }) {
      if (exact) return StoreOf<Exact<C>, Memory>(access);
    }
    return StoreOf<C, std::conditional_t<StoresFloats<C>, Converted<C>, Memory>>(access);
  });
}

int64_t LaneCount() { return kFloatLanes; }

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

int64_t FloatLanes() { return TFMT_DISPATCH(LaneCount)(); }

ChainKernel LoadStage(DType dtype, bool packed, Access access) {
  return TFMT_DISPATCH(PickLoad)(dtype, packed, access);
}

StageKernel StoreStage(DType dtype, bool packed, Access access, bool exact) {
  return TFMT_DISPATCH(PickStore)(dtype, packed, access, exact);
}

}  // namespace tfmt
#endif
