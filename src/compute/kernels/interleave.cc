// Moves whose innermost loops fit in a block on one side: interleaving, its inverse, and shuffles.

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>

#include "compute/kernels/dispatch.h"
#include "compute/kernels/move.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/interleave.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/kernels/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

MoveKernel PickInterleave(bool /*apart*/, int64_t /*bytes*/, int64_t /*ways*/, int64_t /*length*/) {
  return nullptr;
}
MoveKernel PickShuffle(int64_t /*loads*/) { return nullptr; }

#else

// Block `block` of `first`, followed by that of `second` if a vector has two.
template <int kBlocks>
HWY_INLINE Vector<kBlocks> JoinBlocks(Vector<kBlocks> first, Vector<kBlocks> second, int block) {
  if constexpr (kBlocks == 1) {
    return first;
  } else {
    const Bytes<kBlocks> d;
    return block == 0 ? hn::ConcatLowerLower(d, second, first)
                      : hn::ConcatUpperUpper(d, second, first);
  }
}

// Any rearrangement of the bytes in kCount blocks.
template <int kBlocks, int kCount>
HWY_INLINE void Shuffle(Vector<kBlocks> (&v)[kCount], const uint8_t* HWY_RESTRICT shuffles) {
  const Bytes<kBlocks> d;
  Vector<kBlocks> result[kCount];
  TFMT_UNROLL for (int out = 0; out < kCount; ++out) {
    result[out] = hn::Zero(d);
    TFMT_UNROLL for (int in = 0; in < kCount; ++in) {
      const auto indices = hn::LoadDup128(d, shuffles + (out * kCount + in) * kBlockBytes);
      result[out] = hn::Or(result[out], hn::TableLookupBytesOr0(v[in], indices));
    }
  }
  TFMT_UNROLL for (int i = 0; i < kCount; ++i) v[i] = result[i];
}

// kBytes is 0 if the work has a table of shuffles, which serves every size of element.
template <int kBytes, int kWays, int kBlocks>
void Interleave(const Move& move, const MoveArgs& args) {
  constexpr int64_t kStep = kBlocks * kBlockBytes;
  const Bytes<kBlocks> d;
  const auto& work = std::get<InterleaveWork>(move.work);
  const int64_t row_count = std::ssize(work.stream_offsets);
  const int64_t last = work.length * work.element_bytes - kStep;
  const Loop outer = work.outer;
  const uint8_t* HWY_RESTRICT shuffles = work.shuffles.data();
  int64_t row[kWays];
  for (int i = 0; i < kWays; ++i) row[i] = i < row_count ? work.stream_offsets[i] : 0;
  Prefetcher prefetcher = *args.prefetcher;
  const auto interleave = [&](const uint8_t* from, uint8_t* to) TFMT_INLINE_LAMBDA {
    prefetcher.Advance(kStep * kWays);
    Vector<kBlocks> v[kWays];
    TFMT_UNROLL for (int i = 0; i < kWays; ++i) {
      v[i] = i == 0 || HWY_LIKELY(i < row_count) ? hn::LoadU(d, from + row[i]) : hn::Zero(d);
    }
    if constexpr (kBytes == 0) {
      Shuffle<kBlocks>(v, shuffles);
    } else {
      Zip<kBytes, kWays, kBlocks>(v);
    }
    if constexpr (kWays % kBlocks == 0) {
      TFMT_UNROLL for (int i = 0; i < kBlocks * kWays; i += kBlocks) {
        hn::StoreU(JoinBlocks<kBlocks>(v[i % kWays], v[i % kWays + kBlocks - 1], i / kWays), d,
                   to + i * kBlockBytes);
      }
    } else {
      TFMT_UNROLL for (int i = 0; i < kBlocks * kWays; ++i) {
        hn::StoreU(BlockOf<kBlocks>(v[i % kWays], i / kWays), Bytes<1>(), to + i * kBlockBytes);
      }
    }
  };
  for (const Offsets start : move.starts) {
    const uint8_t* from = args.from + start.from;
    uint8_t* to = args.to + start.to;
    for (int64_t j = 0; j < outer.size; ++j) {
      for (int64_t at = 0; at < last; at += kStep) {
        interleave(from + j * outer.from + at, to + j * outer.to + at * kWays);
      }
      interleave(from + j * outer.from + last, to + j * outer.to + last * kWays);
    }
  }
  *args.prefetcher = prefetcher;
}

// Moves the elements from `first` on, for which vectors would load past the end of the source.
HWY_NOINLINE void DeinterleaveSingly(const InterleaveWork& work, const uint8_t* from, uint8_t* to,
                                     int64_t first) {
  const int64_t bytes = work.element_bytes;
  for (int64_t i = first; i < work.length; ++i) {
    for (int64_t c = 0; c < std::ssize(work.stream_offsets); ++c) {
      std::memcpy(to + work.stream_offsets[c] + i * bytes, from + (i * work.ways + c) * bytes,
                  bytes);
    }
  }
}

template <int kBytes, int kWays, int kBlocks>
void Deinterleave(const Move& move, const MoveArgs& args) {
  constexpr int64_t kStep = kBlocks * kBlockBytes;
  const Bytes<kBlocks> d;
  const auto& work = std::get<InterleaveWork>(move.work);
  const int64_t column_count = std::ssize(work.stream_offsets);
  const int64_t whole = work.length * work.element_bytes;
  const Loop outer = work.outer;
  const uint8_t* from_end = args.from_end;
  const uint8_t* HWY_RESTRICT shuffles = work.shuffles.data();
  int64_t column[kWays];
  for (int i = 0; i < kWays; ++i) column[i] = i < column_count ? work.stream_offsets[i] : 0;
  Prefetcher prefetcher = *args.prefetcher;
  const auto deinterleave = [&](const uint8_t* from, uint8_t* to) TFMT_INLINE_LAMBDA {
    prefetcher.Advance(kStep * kWays);
    Vector<kBlocks> v[kWays];
    TFMT_UNROLL for (int i = 0; i < kWays; ++i) {
      v[i] = LoadBlocks<kBlocks>(from + i * kBlockBytes,
                                 from + (i + (kBlocks - 1) * kWays) * kBlockBytes);
    }
    if constexpr (kBytes == 0) {
      Shuffle<kBlocks>(v, shuffles);
    } else {
      Zip<kBytes, kBlockBytes / kBytes, kBlocks>(v);
    }
    TFMT_UNROLL for (int i = 0; i < kWays; ++i) {
      if (i == 0 || HWY_LIKELY(i < column_count)) hn::StoreU(v[i], d, to + column[i]);
    }
  };
  for (const Offsets start : move.starts) {
    for (int64_t j = 0; j < outer.size; ++j) {
      const uint8_t* from = args.from + start.from + j * outer.from;
      uint8_t* to = args.to + start.to + j * outer.to;
      int64_t last = whole - kStep;
      if (HWY_UNLIKELY(whole * kWays > from_end - from)) {
        last -= work.element_bytes;
        DeinterleaveSingly(work, from, to, last < 0 ? 0 : work.length - 1);
        if (last < 0) continue;
      }
      for (int64_t at = 0; at < last; at += kStep) deinterleave(from + at * kWays, to + at);
      deinterleave(from + last * kWays, to + last);
    }
  }
  *args.prefetcher = prefetcher;
}

// One block of the pattern, at `count` steps of `loop`.
template <int kLoads>
HWY_INLINE void ShuffleBlock(const uint8_t* from, uint8_t* to, const int64_t* loads,
                             const uint8_t* shuffles, Loop loop, int64_t count) {
  const Bytes<1> d;
  int64_t load[kLoads];
  Vector<1> shuffle[kLoads];
  TFMT_UNROLL for (int k = 0; k < kLoads; ++k) {
    load[k] = loads[k];
    shuffle[k] = hn::LoadU(d, shuffles + k * kBlockBytes);
  }
#pragma GCC unroll 4
  for (; count > 0; --count, from += loop.from, to += loop.to) {
    Vector<1> block = hn::Zero(d);
    TFMT_UNROLL for (int k = 0; k < kLoads; ++k) {
      block = hn::Or(block, hn::TableLookupBytesOr0(hn::LoadU(d, from + load[k]), shuffle[k]));
    }
    hn::StoreU(block, d, to);
  }
}

template <int kLoads>
void ShuffleBlocks(const Move& move, const MoveArgs& args) {
  // Each block goes through this many steps in turn, which keeps them in the first-level cache.
  constexpr int64_t kSteps = 32;
  const auto& work = std::get<ShuffleWork>(move.work);
  const Loop inner = work.inner;
  const auto shuffle = [&](Offsets at, int64_t count) TFMT_INLINE_LAMBDA {
    const int64_t* loads = work.loads.data();
    const uint8_t* shuffles = work.shuffles.data();
    for (int64_t block = 0; block < work.blocks * kBlockBytes; block += kBlockBytes) {
      args.prefetcher->Advance(count * kBlockBytes);
      ShuffleBlock<kLoads>(args.from + at.from, args.to + at.to + block, loads, shuffles, inner,
                           count);
      loads += kLoads;
      shuffles += kLoads * kBlockBytes;
    }
  };
  for (Offsets row : move.starts) {
    for (int64_t j = work.outer.size; j > 0;
         --j, row.from += work.outer.from, row.to += work.outer.to) {
      for (int64_t i = 0; i < inner.size; i += kSteps) {
        shuffle({row.from + i * inner.from, row.to + i * inner.to},
                std::min(kSteps, inner.size - i));
      }
      if (work.last) shuffle({row.from + work.last->from, row.to + work.last->to}, 1);
    }
  }
}

MoveKernel PickShuffle(int64_t loads) {
  constexpr MoveKernel kKernels[] = {ShuffleBlocks<1>, ShuffleBlocks<2>, ShuffleBlocks<3>,
                                     ShuffleBlocks<4>};
  return loads <= std::ssize(kKernels) ? kKernels[loads - 1] : nullptr;
}

template <int kBytes, int kWays, int kBlocks>
MoveKernel InterleaveOfWidth(bool apart) {
  return apart ? Deinterleave<kBytes, kWays, kBlocks> : Interleave<kBytes, kWays, kBlocks>;
}

template <int kBytes, int kWays>
MoveKernel InterleaveOf(bool apart, bool wide) {
  return wide ? InterleaveOfWidth<kBytes, kWays, kMostBlocks>(apart)
              : InterleaveOfWidth<kBytes, kWays, 1>(apart);
}

MoveKernel PickInterleave(bool apart, int64_t bytes, int64_t ways, int64_t length) {
  using Picker = MoveKernel (*)(bool, bool);
  // By the ways, from 2, and then by the size of an element.
  constexpr Picker kPickers[][4] = {
      {InterleaveOf<1, 2>, InterleaveOf<2, 2>, InterleaveOf<4, 2>, InterleaveOf<8, 2>},
      {InterleaveOf<0, 3>, InterleaveOf<0, 3>, InterleaveOf<0, 3>},
      {InterleaveOf<1, 4>, InterleaveOf<2, 4>, InterleaveOf<4, 4>},
      {InterleaveOf<0, 5>, InterleaveOf<0, 5>},
      {InterleaveOf<0, 6>, InterleaveOf<0, 6>},
      {InterleaveOf<0, 7>, InterleaveOf<0, 7>},
      {InterleaveOf<1, 8>, InterleaveOf<2, 8>}};
  return kPickers[ways - 2][std::countr_zero(static_cast<uint64_t>(bytes))](
      apart, length * bytes >= kMostBlocks * kBlockBytes);
}

#endif

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

MoveKernel InterleaveKernel(int64_t bytes, int64_t ways, int64_t length) {
  assert(ways <= 8 && ways * bytes <= kBlockBytes && length * bytes >= kBlockBytes);
  return TFMT_DISPATCH(PickInterleave)(false, bytes, ways, length);
}

MoveKernel ShuffleKernel(int64_t loads) { return TFMT_DISPATCH(PickShuffle)(loads); }

MoveKernel DeinterleaveKernel(int64_t bytes, int64_t ways, int64_t length) {
  assert(ways <= 8 && ways * bytes <= kBlockBytes && length * bytes >= kBlockBytes);
  return TFMT_DISPATCH(PickInterleave)(true, bytes, ways, length);
}

}  // namespace tfmt
#endif
