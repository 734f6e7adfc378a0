// A sweep is a kernel that computes from memory to memory. Sweeps serve the dtypes that f32 lanes
// cannot hold, and the operations that a chain lacks. Their elements are contiguous, and 4-bit ones
// take a byte.

#ifndef TFMT_CPU_KERNELS_SWEEP_H_
#define TFMT_CPU_KERNELS_SWEEP_H_

#include <cstdint>

#include "cpu/kernels/op.h"
#include "tfmt/dtype.h"

namespace tfmt {

// Every count is a multiple of this, so no kernel has a tail that could differ from its body.
inline constexpr int64_t kSweepGrain = 32;

// Pointers need no alignment. `out` may be an input of the same width.
using SweepKernel = void (*)(const uint8_t* a, const uint8_t* b, const uint8_t* c, uint8_t* out,
                             int64_t count);

// These give the kernels of the current SIMD target.

// For operands of f32, f64 or an integer of whole bytes. Null if a chain does the operation.
SweepKernel MathKernel(Op op, DType dtype);

// Null for the pairs that go through f32 lanes.
SweepKernel CastKernel(DType from, DType to);
// From a dtype that has no lanes. It rounds to odd, so that a second rounding is still right.
SweepKernel OddCastKernel(DType from);

// The bytes that an element takes in a sweep or a buffer.
constexpr int64_t BufferBytes(int64_t bits) { return bits < 8 ? 1 : bits / 8; }
inline int64_t BufferBytes(DType dtype) { return BufferBytes(BitWidth(dtype)); }

// a & b, on `count` bytes.
SweepKernel MaskKernel();

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_SWEEP_H_
