// What keeps a graph from running.

#ifndef TFMT_GRAPH_PASSES_VERIFY_H_
#define TFMT_GRAPH_PASSES_VERIFY_H_

#include "tfmt/passes.h"

namespace tfmt::graph {

// The importer marks a node with this attribute when it lacks only its inputs' shapes.
inline constexpr char kAwaitsShapes[] = "tfmt.awaits_shapes";

// The names of the operations that tfmt does not know, each once, in the graph's order.
std::vector<std::string> UnsupportedOperations(const Graph& graph);

// Refuses a graph with no outputs, or with such operations.
absl::Status CheckRunnable(const Graph& graph);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_PASSES_VERIFY_H_
