// The elementwise operations that have kernels. Each is defined once, in ops-inl.h.

#ifndef TFMT_COMPUTE_KERNELS_MATH_H_
#define TFMT_COMPUTE_KERNELS_MATH_H_

#include "compute/kernels/step.h"

namespace tfmt {

enum class Op {
  kCopy,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kPow,
  kMinimum,
  kMaximum,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kWhere,
  kNegate,
  kAbs,
  kRound,
  kSqrt,
  kExp,
  kLog,
  kSigmoid,
  kTanh,
  kGelu,
  kCount,
};

// The kernel of the current SIMD target for operands of `dtype`, or null. There are kernels for
// f32, f64 and the integers of whole bytes, where the operation has a meaning for them. The
// cheapest operations also have them for f16 and bf16, for which a separate cast would double the
// time.
StepKernel MathKernel(Op op, DType dtype);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_KERNELS_MATH_H_
