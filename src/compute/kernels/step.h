// Kernels that compute on contiguous elements. 4-bit elements are in the low halves of bytes.

#ifndef TFMT_COMPUTE_KERNELS_STEP_H_
#define TFMT_COMPUTE_KERNELS_STEP_H_

#include <cstdint>

#include "tfmt/dtype.h"

namespace tfmt {

// Every count is a multiple of this, so no kernel has a tail that could differ from its body.
inline constexpr int64_t kStepGrain = 32;

// Pointers need no alignment. `out` may be an input of the same width.
using StepKernel = void (*)(const uint8_t* a, const uint8_t* b, const uint8_t* c, uint8_t* out,
                            int64_t count);

// The kernels of the current SIMD target.

// Null for pairs that go through f32 in two steps: CastToF32Kernel, then a cast from f32.
StepKernel CastKernel(DType from, DType to);
// Exact, or else rounded to odd, so that a second rounding to a narrower type is still right.
StepKernel CastToF32Kernel(DType from);

// a & b, on `count` bytes.
StepKernel MaskKernel();

}  // namespace tfmt

#endif  // TFMT_COMPUTE_KERNELS_STEP_H_
