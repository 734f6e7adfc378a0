// Noticing values that oneDNN's fast kernels would get wrong.
//
// Checking the input of every kernel would cost a pass each. So a value is checked only if it is in
// doubt: if it comes from the caller, or from an operation such as Log that makes NaN or infinities
// of ordinary numbers. A ResNet's image is checked once, and nothing after it. A constant is in
// doubt if it has such a value itself, which is found out once for each model.

#ifndef TFMT_GRAPH_RUN_GUARDS_H_
#define TFMT_GRAPH_RUN_GUARDS_H_

#include "graph/run/primitive.h"

namespace tfmt::graph {

// Whether all its values are finite, and far from overflowing.
bool IsModest(const Tensor& tensor);

class Guards {
 public:
  // `is_modest` answers for a value that has data.
  Guards(const Graph& graph, absl::FunctionRef<bool(const Value&)> is_modest);

  // Adds the checks that `primitive` needs before it runs. One that fails gives Aborted.
  absl::Status Check(const Node& node, const Primitive& primitive, absl::Span<const Tensor> inputs,
                     Work& work);

  // Notes whether the node's result is in doubt. Call it for every node, in order.
  void Pass(const Node& node);

 private:
  const Graph& graph_;
  std::vector<bool> in_doubt_;
};

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_GUARDS_H_
