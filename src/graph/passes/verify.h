// What keeps a graph from running.

#ifndef TFMT_GRAPH_PASSES_VERIFY_H_
#define TFMT_GRAPH_PASSES_VERIFY_H_

#include "tfmt/passes.h"

namespace tfmt::graph {

// The importer marks a node with this attribute when it lacks only its inputs' shapes.
inline constexpr char kAwaitsShapes[] = "tfmt.awaits_shapes";

// Refuses a graph with no outputs, or with such operations.
absl::Status CheckRunnable(const Graph& graph);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_PASSES_VERIFY_H_
