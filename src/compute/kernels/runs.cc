// Moves whose innermost loop is contiguous on both sides.

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>

#include "compute/kernels/dispatch.h"
#include "compute/kernels/move.h"
#include "compute/kernels/nibble.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/runs.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The two sides may be the same bytes.
template <size_t kBytes>
HWY_INLINE void CopyFixed(const uint8_t* from, uint8_t* to) {
  if constexpr (kBytes <= kBlockBytes || HWY_TARGET == HWY_SCALAR) {
    uint8_t bytes[kBytes];
    std::memcpy(bytes, from, kBytes);
    std::memcpy(to, bytes, kBytes);
  } else {
    const hn::CappedTag<uint8_t, kBytes> d;
#pragma GCC unroll 4
    for (size_t i = 0; i < kBytes; i += hn::MaxLanes(d)) {
      hn::StoreU(hn::LoadU(d, from + i), d, to + i);
    }
  }
}

// Copies from kBytes to twice as many, as two copies that overlap.
template <size_t kBytes>
HWY_INLINE void CopyEnds(const uint8_t* from, uint8_t* to, int64_t length) {
  CopyFixed<kBytes>(from, to);
  CopyFixed<kBytes>(from + length - kBytes, to + length - kBytes);
}

// Calls `Run::Do` with the two offsets of each run. A long run also takes the prefetcher.
template <class Run, int kGroup = 1>
void EachRun(const Move& move, const MoveArgs& move_args) {
  const MoveArgs args = move_args;
  const auto& runs = std::get<RunWork>(move.work);
  const Loop group = runs.group;
  const Loop inner = runs.inner;
  const Loop outer = runs.outer;
  const int64_t length = runs.length;
  Prefetcher prefetcher = *args.prefetcher;
  const int64_t work = length * group.size;
  for (Offsets row : move.starts) {
    for (int64_t j = outer.size; j > 0; --j, row.from += outer.from, row.to += outer.to) {
      Offsets at = row;
      for (int64_t i = inner.size; i > 0; --i, at.from += inner.from, at.to += inner.to) {
        if constexpr (requires { Run::Do(args, at, length, prefetcher); }) {
          Run::Do(args, at, length, prefetcher);
        } else if constexpr (requires { Run::Do(args, at, length, group); }) {
          prefetcher.Advance(work);
          Run::Do(args, at, length, group);
        } else {
          prefetcher.Advance(work);
#pragma GCC unroll 4
          for (int k = 0; k < kGroup; ++k) {
            Run::Do(args, {at.from + k * group.from, at.to + k * group.to}, length);
          }
        }
      }
    }
  }
  *args.prefetcher = prefetcher;
}

template <size_t kBytes>
struct FixedLength {
  static HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t /*length*/) {
    CopyFixed<kBytes>(args.from + at.from, args.to + at.to);
  }
};

template <size_t kBytes>
struct Ends {
  static HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t length) {
    CopyEnds<kBytes>(args.from + at.from, args.to + at.to, length);
  }
};

struct Long {
  static HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t length,
                            Prefetcher& prefetcher) {
    const uint8_t* from = args.from + at.from;
    uint8_t* to = args.to + at.to;
    const int64_t last = length - kLineBytes;
    for (int64_t i = 0; i < last; i += kLineBytes) {
      prefetcher.Advance(kLineBytes);
      CopyFixed<kLineBytes>(from + i, to + i);
    }
    prefetcher.Advance(length % kLineBytes == 0 ? kLineBytes : length % kLineBytes);
    CopyFixed<kLineBytes>(from + last, to + last);
  }
};

// Copies less than a line.
HWY_INLINE void CopyShort(const uint8_t* from, uint8_t* to, int64_t length) {
  if (length == 0) return;
  if (length >= 32) return CopyEnds<32>(from, to, length);
  if (length >= 16) return CopyEnds<16>(from, to, length);
  if (length >= 8) return CopyEnds<8>(from, to, length);
  if (length >= 4) return CopyEnds<4>(from, to, length);
  if (length >= 2) return CopyEnds<2>(from, to, length);
  *to = *from;
}

HWY_INLINE void StreamLine(const uint8_t* from, uint8_t* to) {
  if constexpr (HWY_TARGET == HWY_SCALAR) return CopyFixed<kLineBytes>(from, to);
  const hn::CappedTag<uint8_t, kLineBytes> d;
#pragma GCC unroll 4
  for (size_t i = 0; i < kLineBytes; i += hn::MaxLanes(d)) {
    hn::Stream(hn::LoadU(d, from + i), d, to + i);
  }
}

struct Streamed {
  static HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t length,
                            Prefetcher& prefetcher) {
    const uint8_t* from = args.from + at.from;
    uint8_t* to = args.to + at.to;
    const int64_t head = -reinterpret_cast<uintptr_t>(to) % kLineBytes;
    const int64_t end = head + ((length - head) & -kLineBytes);
    CopyShort(from, to, head);
    for (int64_t i = head; i < end; i += kLineBytes) {
      prefetcher.Advance(kLineBytes);
      StreamLine(from + i, to + i);
    }
    CopyShort(from + end, to + end, length - end);
  }
};

template <typename T>
struct Splat {
  static HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t length) {
    T value;
    std::memcpy(&value, args.from + at.from, sizeof value);
    uint8_t* to = args.to + at.to;
    const hn::CappedTag<T, kLineBytes / sizeof(T)> wide;
    if (length >= static_cast<int64_t>(hn::MaxLanes(wide) * sizeof(T))) {
      return Fill(wide, value, to, length);
    }
    Fill(hn::CappedTag<T, kBlockBytes / sizeof(T)>(), value, to, length);
  }

  template <class D>
  static HWY_INLINE void Fill(D d, T value, uint8_t* to, int64_t length) {
    const auto vector = hn::Set(d, value);
    const int64_t bytes = hn::MaxLanes(d) * sizeof(T);
    for (int64_t i = 0; i < length - bytes; i += bytes) std::memcpy(to + i, &vector, bytes);
    std::memcpy(to + length - bytes, &vector, bytes);
  }
};

struct Unpack {
  static HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t length) {
    const int64_t first = at.from + args.skew;
    const uint8_t* HWY_RESTRICT from = args.from + (first >> 1);
    uint8_t* HWY_RESTRICT to = args.to + at.to;
    if ((first & 1) != 0) {
      *to++ = *from++ >> 4;
      --length;
    }
#pragma omp simd
    for (int64_t i = 0; i < length / 2; ++i) {
      const auto pair = static_cast<uint16_t>((from[i] | from[i] << 4) & 0x0F0F);
      std::memcpy(to + 2 * i, &pair, sizeof pair);
    }
    if ((length & 1) != 0) to[length - 1] = from[length / 2] & 0xF;
  }
};

struct Pack {
  static HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t length) {
    const int64_t first = at.to + args.skew;
    const uint8_t* HWY_RESTRICT from = args.from + at.from;
    uint8_t* HWY_RESTRICT to = args.to + (first >> 1);
    if ((first & 1) != 0) {
      SetNibble(*to++, 4, *from++);
      --length;
    }
#pragma omp simd
    for (int64_t i = 0; i < length / 2; ++i) {
      uint16_t pair = 0;
      std::memcpy(&pair, from + 2 * i, sizeof pair);
      to[i] = (pair & 0x0F) | (pair >> 4 & 0xF0);
    }
    if ((length & 1) != 0) SetNibble(to[length / 2], 0, from[length - 1]);
  }
};

struct Cross {
  static HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t length, Loop pair) {
    const uint8_t* from = args.from + at.from;
    uint8_t* to = args.to + at.to;
    const hn::CappedTag<uint8_t, kLineBytes> wide;
    if (length >= static_cast<int64_t>(hn::MaxLanes(wide)))
      return Each(wide, from, to, length, pair);
    Each(hn::CappedTag<uint8_t, kBlockBytes>(), from, to, length, pair);
  }

  template <class D>
  static HWY_INLINE void Each(D d, const uint8_t* from, uint8_t* to, int64_t length, Loop pair) {
    const int64_t last = length - hn::MaxLanes(d);
    const auto low = hn::Set(d, 0x0F);
    for (int64_t i = 0;; i = std::min<int64_t>(i + hn::MaxLanes(d), last)) {
      const auto a = hn::LoadU(d, from + i);
      const auto b = hn::LoadU(d, from + pair.from + i);
      const auto change = hn::And(hn::Xor(hn::ShiftRight<4>(a), b), low);
      hn::StoreU(hn::Xor(a, hn::ShiftLeft<4>(change)), d, to + i);
      hn::StoreU(hn::Xor(b, change), d, to + pair.to + i);
      if (i == last) return;
    }
  }
};

template <size_t kBytes>
MoveKernel FixedLengthOf(int64_t group) {
  if constexpr (kBytes >= 4) {
    if (group > 1)
      return group == 2 ? EachRun<FixedLength<kBytes>, 2> : EachRun<FixedLength<kBytes>, 4>;
  }
  return EachRun<FixedLength<kBytes>>;
}

MoveKernel PickCopy(int64_t length, int64_t group) {
  constexpr decltype(&FixedLengthOf<1>) kFixed[] = {
      FixedLengthOf<1>,  FixedLengthOf<2>,  FixedLengthOf<4>, FixedLengthOf<8>,
      FixedLengthOf<16>, FixedLengthOf<32>, FixedLengthOf<64>};
  constexpr MoveKernel kEnds[] = {nullptr,          EachRun<Ends<2>>,  EachRun<Ends<4>>,
                                  EachRun<Ends<8>>, EachRun<Ends<16>>, EachRun<Ends<32>>,
                                  EachRun<Ends<64>>};
  if (length == 2 * kLineBytes) return EachRun<Ends<64>>;
  if (length > 2 * kLineBytes) return EachRun<Long>;
  const auto size = static_cast<uint64_t>(length);
  const auto power = std::bit_width(size) - 1;
  return std::has_single_bit(size) ? kFixed[power](group) : kEnds[power];
}

MoveKernel PickStream() { return EachRun<Streamed>; }
MoveKernel PickUnpack() { return EachRun<Unpack>; }
MoveKernel PickCross() { return EachRun<Cross>; }
MoveKernel PickPack() { return EachRun<Pack>; }

MoveKernel PickSplat(int64_t bytes) {
  constexpr MoveKernel kKernels[] = {EachRun<Splat<uint8_t>>, EachRun<Splat<uint16_t>>,
                                     EachRun<Splat<uint32_t>>, EachRun<Splat<uint64_t>>};
  return kKernels[std::countr_zero(static_cast<uint64_t>(bytes))];
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

MoveKernel CopyRunsKernel(int64_t length, int64_t group) {
  assert(group == 1 || ((group == 2 || group == 4) && length >= 4 && length <= 64 &&
                        (length & (length - 1)) == 0));
  return TFMT_DISPATCH(PickCopy)(length, group);
}
MoveKernel StreamRunsKernel() { return TFMT_DISPATCH(PickStream)(); }
void FinishStreaming() { hwy::FlushStream(); }
MoveKernel SplatRunsKernel(int64_t bytes) { return TFMT_DISPATCH(PickSplat)(bytes); }
MoveKernel UnpackRunsKernel() { return TFMT_DISPATCH(PickUnpack)(); }
MoveKernel CrossRunsKernel() { return TFMT_DISPATCH(PickCross)(); }
MoveKernel PackRunsKernel() { return TFMT_DISPATCH(PickPack)(); }

}  // namespace tfmt
#endif
