// Kernels that combine rows of values with one row of accumulators.

#ifndef TFMT_COMPUTE_KERNELS_FOLD_H_
#define TFMT_COMPUTE_KERNELS_FOLD_H_

#include <cstdint>

#include "tfmt/dtype.h"

namespace tfmt {

enum class FoldOp { kSum, kMin, kMax };

// Combines value i of `count` with accumulator i % width. The order is the same on every target.
using FoldKernel = void (*)(const uint8_t* values, int64_t count, uint8_t* accumulators,
                            int64_t width);

// `dtype` is f32, f64 or an integer of whole bytes. Sums accumulate in f64, s64 or u64, and the
// others in `dtype`.
FoldKernel FoldKernelOf(FoldOp op, DType dtype);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_KERNELS_FOLD_H_
