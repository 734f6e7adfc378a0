// What keeps a graph from running.

#ifndef TFMT_GRAPH_OPS_SUPPORT_H_
#define TFMT_GRAPH_OPS_SUPPORT_H_

#include "tfmt/target.h"

namespace tfmt::graph {

// A deferred node is still in ONNX's form, since its shapes depend on the values of small inputs or
// on another such node. A run lowers it once it has those values. Its name is ONNX's after this
// prefix, and this attribute has its opset.
inline constexpr std::string_view kDeferredPrefix = "onnx.";
inline constexpr char kDeferredOpset[] = "tfmt.opset";

inline bool IsDeferred(const Node& node) {
  return node.op.starts_with(kDeferredPrefix) && node.attributes.contains(kDeferredOpset);
}

// The names of the operations that neither tfmt nor `target` knows, each once, in the graph's
// order.
std::vector<std::string> UnknownNames(const Graph& graph, const Target* target);

// Refuses a graph with no outputs, or with such operations.
absl::Status CheckKnown(const Graph& graph, const Target* target);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_SUPPORT_H_
