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

// Refuses the name of an operation that nobody defines, if it is close to one of tfmt's, ONNX's or
// the target's. `target` may be null.
absl::Status CheckSpelling(const std::string& op, const Target* target);

// Refuses a node that is foreign only by mistake: one with such a name, or one that has the name of
// one of tfmt's operations and does not fit it.
absl::Status CheckForMistakes(const Graph& graph, const Target& target);

// Refuses a graph with no outputs, or with such operations.
absl::Status CheckKnown(const Graph& graph, const Target* target);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_SUPPORT_H_
