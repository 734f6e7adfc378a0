// What convolutions, poolings and matrix products share.

#ifndef TFMT_GRAPH_OPS_SLIDING_H_
#define TFMT_GRAPH_OPS_SLIDING_H_

#include "graph/ops/ops.h"

namespace tfmt::graph {

// One number per spatial axis.
struct SlidingWindow {
  Dims kernel;
  Dims strides = {};
  Dims dilations = {};
  Dims before = {};
  Dims after = {};
  Dims overhang = {};  // How far past `after` the last window of `ceil_mode` reaches.
  Dims output = {};
};

// For a Conv, MaxPool or AveragePool.
absl::StatusOr<SlidingWindow> WindowOf(const OpCall& call);
// For a ConvTranspose, whose window slides over its result. `before` and `after` are what it cuts
// off the result's ends, and are negative where it adds zeros.
absl::StatusOr<SlidingWindow> TransposedWindowOf(const OpCall& call);

// Checks that the weights and the bias have the first input's dtype or are narrower floats, and
// that the bias has one number for each channel.
absl::Status CheckWeights(const OpCall& call, int64_t channels);

// The dtype in which the engine adds values of `dtype`.
inline DType SumType(DType dtype) {
  return IsFloat(dtype)                             ? DType::kF64
         : dtype == DType::kBool || IsSigned(dtype) ? DType::kS64
                                                    : DType::kU64;
}

// Sums a * b down to the shape `kept`, and writes that plus `bias` to `out`, which has as many
// elements.
absl::Status WriteSumOfProducts(const Tensor& a, const Tensor& b, DimSpan kept, const Expr& bias,
                                const Tensor& out, Work& work);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_SLIDING_H_
