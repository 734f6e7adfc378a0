// Kernels that combine values with accumulators, reading the values in the order in which they lie.

#ifndef TFMT_CPU_KERNELS_FOLD_H_
#define TFMT_CPU_KERNELS_FOLD_H_

#include <cstdint>
#include <vector>

#include "cpu/kernels/loop.h"
#include "cpu/kernels/prefetch.h"
#include "tfmt/dtype.h"

namespace tfmt {

enum class FoldOp { kSum, kMin, kMax, kLargestSize };

// A run is folded in this many separate lanes on every target, so that all give the same bits.
// Shorter runs are slow.
inline constexpr int64_t kFoldLanes = 16;

// Runs of `length` contiguous values: one for each step of two loops, from each start. Offsets
// count bytes, from the values and to the accumulators.
struct FoldLoops {
  int64_t length = 1;
  Loop zero_stride = {};  // Its steps all go into the same accumulators.
  Loop kept = {};
  std::vector<Offsets> starts = {};
};

using FoldKernel = void (*)(const FoldLoops& loops, const uint8_t* values, uint8_t* accumulators,
                            Prefetcher& prefetcher);

// With `across`, a run goes into as many contiguous accumulators, and otherwise into one. Null
// unless `dtype` is f32, f16, bf16, f64 or an integer of whole bytes, and for kLargestSize one of
// the first three. Sums accumulate in f64, s64 or u64. The others do so in `dtype`, or in f32.
FoldKernel FoldKernelOf(FoldOp op, DType dtype, bool across);

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_FOLD_H_
