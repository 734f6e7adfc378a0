// The window of a convolution or a pooling.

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

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_SLIDING_H_
