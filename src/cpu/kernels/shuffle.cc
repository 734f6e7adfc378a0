// Moves that make each block of the destination from a few shuffled loads.

#include <algorithm>

#include "cpu/kernels/dispatch.h"
#include "cpu/kernels/move.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/shuffle.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

MoveKernel PickShuffle(int64_t /*loads*/) { return nullptr; }

#else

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

#endif

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

MoveKernel ShuffleKernel(int64_t loads) { return TFMT_DISPATCH(PickShuffle)(loads); }

}  // namespace tfmt
#endif
