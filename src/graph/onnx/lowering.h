// ONNX's operations in tfmt's, which have one form each.

#ifndef TFMT_GRAPH_ONNX_LOWERING_H_
#define TFMT_GRAPH_ONNX_LOWERING_H_

#include "tfmt/graph.h"

namespace tfmt::graph {

// Whether `op` is an operation of ONNX's own domain that Lower takes.
bool CanLower(std::string_view op);

// Adds the nodes that compute the first output of `node`, whose inputs all have layouts, and calls
// the result `name`. An attribute that is a tensor comes as one more input. Unimplemented says that
// this form of it is not supported.
absl::StatusOr<ValueId> Lower(Graph& graph, const Node& node, const std::string& name,
                              int64_t opset);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_ONNX_LOWERING_H_
