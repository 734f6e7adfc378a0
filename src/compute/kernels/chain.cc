// The stages that start and end a chain.

#include "compute/kernels/chain.h"

#include "compute/kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/chain.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/kernels/codecs-inl.h"
#include "compute/kernels/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

using enum DType;

HWY_FLATTEN void RunChain(const Stage* stages, uint8_t* const* slots, int64_t vectors,
                          Prefetcher& prefetcher, int64_t strip_bytes) {
  Prefetcher own = prefetcher;
  const auto start = reinterpret_cast<FirstStage>(stages->kernel);
  for (int64_t first = 0; first < vectors; first += kStripVectors) {
    own.Advance(strip_bytes);
    start(stages, slots, first);
  }
  prefetcher = own;
}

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

template <class Memory, Access kAccess>
struct Load {
  static HWY_INLINE void Do(Position at, Strip& v) {
    at.LookAhead<kAccess, kFloatLanes * Memory::kBits / 8>();
    TFMT_EACH_VECTOR(k) {
      const uint8_t* from = at.Vector<kAccess, kFloatLanes * Memory::kBits / 8>(k);
      if constexpr (kAccess == Access::kSplat) {
        v[k] = Memory::LoadSplat(from);
      } else {
        v[k] = Memory::Load(from);
      }
    }
  }
};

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

template <class Memory, Access kAccess>
struct Store {
  static HWY_INLINE void Do(Position at, const Strip& v) {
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

template <class C>
struct Decode {
  static HWY_INLINE void Do(Position /*at*/, Strip& v) {
    TFMT_EACH_VECTOR(k) v[k] = C::Decode(BitsOf(v[k]));
  }
};

template <class C>
struct Encode {
  static HWY_INLINE void Do(Position /*at*/, Strip& v) {
    TFMT_EACH_VECTOR(k) v[k] = FromBits(C::Encode(v[k]));
  }
};

template <class C>
struct EncodeExact {
  static HWY_INLINE void Do(Position /*at*/, Strip& v) {
    TFMT_EACH_VECTOR(k) v[k] = FromBits(C::EncodeExact(v[k]));
  }
};

template <class Memory>
StageKernel LoadOf(Access access) {
  if constexpr (Memory::kBits >= 8) {
    if (access == Access::kSplat) return AsFirst<Load<Memory, Access::kSplat>>();
  }
  if (access == Access::kStrips) return AsFirst<Load<Memory, Access::kStrips>>();
  return access == Access::kTable ? AsFirst<Load<Memory, Access::kTable>>()
                                  : AsFirst<Load<Memory, Access::kDense>>();
}

template <class Memory>
StageKernel StoreOf(Access access) {
  return access == Access::kTable    ? AsLater<Store<Memory, Access::kTable>, true>()
         : access == Access::kStrips ? AsLater<Store<Memory, Access::kStrips>, true>()
         : access == Access::kStream ? AsLater<Store<Memory, Access::kStream>, true>()
                                     : AsLater<Store<Memory, Access::kDense>, true>();
}

// Returns `pick(codec)` for the codec of `dtype`.
template <DType... kTypes, typename Pick>
StageKernel WithCodecAmong(DType dtype, Pick pick) {
  StageKernel kernel = nullptr;
  ((kernel = dtype == kTypes ? pick(Codec<kTypes>()) : kernel), ...);
  return kernel;
}

template <typename Pick>
StageKernel WithCodec(DType dtype, Pick pick) {
  return WithCodecAmong<kF32, kF16, kBF16, kS32, kS8, kU8, kBool, kU4, kS4, kU16, kS16, kF8E4M3,
                        kF8E5M2, kF8E4M3FNUZ, kF8E5M2FNUZ, kF8E8M0, kF4E2M1>(dtype, pick);
}

StageKernel PickLoad(DType dtype, [[maybe_unused]] bool packed, Access access) {
#if HWY_TARGET != HWY_SCALAR
  if (packed) return LoadOf<Nibbles>(access);
#endif
  return WithCodec(dtype, [&]<class C>(C /*codec*/) {
    return LoadOf<std::conditional_t<LoadsFloats<C>, Converted<C>, Integers<typename C::Stored>>>(
        access);
  });
}

StageKernel PickStore(DType dtype, [[maybe_unused]] bool packed, Access access) {
#if HWY_TARGET != HWY_SCALAR
  if (packed) return StoreOf<Nibbles>(access);
#endif
  return WithCodec(dtype, [&]<class C>(C /*codec*/) {
    return StoreOf<std::conditional_t<StoresFloats<C>, Converted<C>, Integers<typename C::Stored>>>(
        access);
  });
}

StageKernel PickDecode(DType dtype) {
  return WithCodec(dtype, []<class C>(C /*codec*/) -> StageKernel {
    if constexpr (Decodes<C>) return AsLater<Decode<C>>();
    return nullptr;
  });
}

StageKernel PickEncode(DType dtype, bool exact) {
  return WithCodec(dtype, [&]<class C>(C /*codec*/) -> StageKernel {
    if constexpr (requires { &C::EncodeExact; }) {
      if (exact) return AsLater<EncodeExact<C>>();
    }
    if constexpr (Encodes<C>) return AsLater<Encode<C>>();
    return nullptr;
  });
}

int64_t LaneCount() { return kFloatLanes; }

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

int64_t FloatLanes() { return TFMT_DISPATCH(LaneCount)(); }
ChainKernel ChainRunner() { return TFMT_DISPATCH(RunChain); }

StageKernel LoadStage(DType dtype, bool packed, Access access) {
  return TFMT_DISPATCH(PickLoad)(dtype, packed, access);
}
StageKernel DecodeStage(DType dtype) { return TFMT_DISPATCH(PickDecode)(dtype); }
StageKernel EncodeStage(DType dtype, bool exact) { return TFMT_DISPATCH(PickEncode)(dtype, exact); }
StageKernel StoreStage(DType dtype, bool packed, Access access) {
  return TFMT_DISPATCH(PickStore)(dtype, packed, access);
}

}  // namespace tfmt
#endif
