// Moves whose innermost loop is contiguous on both sides.

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>

#include "cpu/kernels/dispatch.h"
#include "cpu/kernels/move.h"
#include "cpu/kernels/nibble.h"
#include "cpu/kernels/seams.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/runs.cc"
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
  Run run;
  const int64_t work = length * group.size;
  for (Offsets row : move.starts) {
    for (int64_t j = outer.size; j > 0; --j, row.from += outer.from, row.to += outer.to) {
      Offsets at = row;
      for (int64_t i = inner.size; i > 0; --i, at.from += inner.from, at.to += inner.to) {
        if constexpr (requires { run.Do(args, at, length, prefetcher); }) {
          run.Do(args, at, length, prefetcher);
        } else if constexpr (requires { run.Do(args, at, length, group); }) {
          prefetcher.Advance(work);
          run.Do(args, at, length, group);
        } else {
          prefetcher.Advance(work);
#pragma GCC unroll 4
          for (int k = 0; k < kGroup; ++k) {
            run.Do(args, {at.from + k * group.from, at.to + k * group.to}, length);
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

constexpr int64_t kAtOnce = 4 * kLineBytes;  // Of a long run, between reports to the prefetcher.

struct Long {
  static HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t length,
                            Prefetcher& prefetcher) {
    const uint8_t* from = args.from + at.from;
    uint8_t* to = args.to + at.to;
    const int64_t last = length - kLineBytes;
    // A store that straddles two lines costs twice as much, so only the first and the last may.
    CopyFixed<kLineBytes>(from, to);
    int64_t i = kLineBytes - reinterpret_cast<uintptr_t>(to) % kLineBytes;
    for (; i + kAtOnce <= length; i += kAtOnce) {
      prefetcher.Advance(kAtOnce);
      CopyFixed<kAtOnce>(from + i, to + i);
    }
    prefetcher.Advance(length - i + kLineBytes);
    for (; i < last; i += kLineBytes) CopyFixed<kLineBytes>(from + i, to + i);
    CopyFixed<kLineBytes>(from + last, to + last);
  }
};

using LineTag = hn::CappedTag<uint8_t, kLineBytes>;

// Streams the first `split` bytes of one line, and the rest of another.
HWY_INLINE void StreamJoined(const uint8_t* first, const uint8_t* second, int64_t split,
                             uint8_t* to) {
  static constexpr auto kMasks = [] {
    std::array<uint8_t, 2 * kLineBytes> masks{};
    std::fill_n(masks.begin(), kLineBytes, 0xFF);
    return masks;
  }();
  const LineTag d;
#pragma GCC unroll 4
  for (size_t i = 0; i < kLineBytes; i += hn::MaxLanes(d)) {
    const auto mask = hn::LoadU(d, &kMasks[kLineBytes - split + i]);
    const auto rest = hn::AndNot(mask, hn::LoadU(d, second + i));
    hn::Stream(hn::OrAnd(rest, mask, hn::LoadU(d, first + i)), d, to + i);
  }
}

template <size_t kBytes>
HWY_INLINE void StreamLines(const uint8_t* from, uint8_t* to) {
  if constexpr (HWY_TARGET == HWY_SCALAR) return CopyFixed<kBytes>(from, to);
  const LineTag d;
#pragma GCC unroll 16
  for (size_t i = 0; i < kBytes; i += hn::MaxLanes(d)) {
    hn::Stream(hn::LoadU(d, from + i), d, to + i);
  }
}

struct Streamed {
  HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t length, Prefetcher& prefetcher) {
    const uint8_t* from = args.from + at.from;
    uint8_t* to = args.to + at.to;
    const int64_t head = -reinterpret_cast<uintptr_t>(to) % kLineBytes;
    const int64_t end = head + ((length - head) & -kLineBytes);
    if (head > 0) Join<true>(args, at, kLineBytes - head);
    int64_t i = head;
    for (; i + kAtOnce <= end; i += kAtOnce) {
      prefetcher.Advance(kAtOnce);
      StreamLines<kAtOnce>(from + i, to + i);
    }
    prefetcher.Advance(head + length - i);
    for (; i < end; i += kLineBytes) StreamLines<kLineBytes>(from + i, to + i);
    if (end < length) Join<false>(args, {at.from + length, at.to + length}, length - end);
  }

  // Takes care of the line in which a run starts or ends, `split` bytes from its start.
  template <bool kStarts>
  HWY_INLINE void Join(const MoveArgs& args, Offsets seam, int64_t split) {
    // The source of the whole line, though only the run's part of it counts.
    const int64_t line = seam.from - split;
    const uint8_t* own = padded;
    if (kStarts ? line >= 0 : line + kLineBytes <= args.from_end - args.from) {
      own = args.from + line;
    } else if constexpr (kStarts) {
      CopyFixed<kLineBytes>(args.from + seam.from, padded + split);
    } else {
      CopyFixed<kLineBytes>(args.from + seam.from - kLineBytes, padded + split);
      own = padded + kLineBytes;
    }
    const auto [parked, is_second] = seams.Meet(args.to + seam.to, kStarts);
    if (!is_second) return CopyFixed<kLineBytes>(own, parked);
    StreamJoined(kStarts ? parked : own, kStarts ? own : parked, split, args.to + seam.to - split);
  }

  Seams& seams = Seams::OfThisThread();
  uint8_t padded[2 * kLineBytes];  // For a line whose source would go outside the buffer.
};

struct Borders : Streamed {
  HWY_INLINE void Do(const MoveArgs& args, Offsets at, int64_t length) {
    const int64_t split = reinterpret_cast<uintptr_t>(args.to + at.to) % kLineBytes;
    Join<true>(args, at, split);
    Join<false>(args, {at.from + 2 * kLineBytes, at.to + length}, split);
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
MoveKernel PickBorders() { return EachRun<Borders>; }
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
MoveKernel StreamBordersKernel() { return TFMT_DISPATCH(PickBorders)(); }
void FinishStreaming() {
  Seams::Finish();
  hwy::FlushStream();
}
MoveKernel SplatRunsKernel(int64_t bytes) { return TFMT_DISPATCH(PickSplat)(bytes); }
MoveKernel UnpackRunsKernel() { return TFMT_DISPATCH(PickUnpack)(); }
MoveKernel CrossRunsKernel() { return TFMT_DISPATCH(PickCross)(); }
MoveKernel PackRunsKernel() { return TFMT_DISPATCH(PickPack)(); }

}  // namespace tfmt
#endif
