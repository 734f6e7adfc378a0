// A graph for other extents of its symbolic dimensions.

#ifndef TFMT_GRAPH_RUN_SPECIALIZE_H_
#define TFMT_GRAPH_RUN_SPECIALIZE_H_

#include "tfmt/graph.h"

namespace tfmt::graph {

// `shapes` has one per input. Formats and constants stay.
absl::StatusOr<Graph> Resized(const Graph& graph, absl::Span<const Dims> shapes);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_SPECIALIZE_H_
