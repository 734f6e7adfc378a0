// Arithmetic that ONNX has and the engine lacks, built from the engine's operations.

#ifndef TFMT_GRAPH_OPS_FORMULAS_H_
#define TFMT_GRAPH_OPS_FORMULAS_H_

#include "tfmt/expr.h"

namespace tfmt::graph {

inline DType DTypeOf(const Expr& x) { return x.dtype().value_or(DType::kF32); }

// The nearest whole number, with ties to even, in the float dtype of `x`.
Expr Rounded(const Expr& x);
Expr Floor(const Expr& x);

// `x` as `dtype`. A float is rounded toward zero if `dtype` is an integer.
Expr Truncated(const Expr& x, DType dtype);
// The low bits of the integer `x`, as the integer `dtype`.
Expr Wrapped(const Expr& x, DType dtype);

// The exact quotient of two integers, rounded toward zero. Dividing by 0 gives 0.
Expr Quotient(const Expr& a, const Expr& b);

Expr Erf(const Expr& x);
// e^x - 1 for x <= 0, and log(1 + x) for x >= 0. Both stay accurate near 0.
Expr ExpMinusOne(const Expr& x);
Expr LogOnePlus(const Expr& x);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_FORMULAS_H_
