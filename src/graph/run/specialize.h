// The graph for one run's shapes.

#ifndef TFMT_GRAPH_RUN_SPECIALIZE_H_
#define TFMT_GRAPH_RUN_SPECIALIZE_H_

#include "tfmt/graph.h"

namespace tfmt::graph {

// For each input, whether a deferred node needs its values.
std::vector<bool> ShapingInputs(const Graph& graph);

// The graph with inputs of `shapes`, and with its deferred nodes lowered. An input that has a
// tensor in `values` is taken for that constant. Formats and constants stay.
absl::StatusOr<Graph> Specialized(const Graph& graph, absl::Span<const Dims> shapes,
                                  absl::Span<const std::optional<Tensor>> values);

// The graph with each node done that only moves or casts packed constants. The passes leave those,
// so that files stay small.
absl::StatusOr<Graph> WithPackedNodesDone(const Graph& graph);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_SPECIALIZE_H_
