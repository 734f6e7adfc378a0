// The elementwise operations. ops-inl.h defines what each computes.

#ifndef TFMT_CPU_KERNELS_OP_H_
#define TFMT_CPU_KERNELS_OP_H_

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

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_OP_H_
