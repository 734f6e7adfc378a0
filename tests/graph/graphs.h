// Making and running graphs in tests.

#ifndef TFMT_TESTS_GRAPH_GRAPHS_H_
#define TFMT_TESTS_GRAPH_GRAPHS_H_

#include "support/random.h"
#include "tfmt/model.h"
#include "tfmt/passes.h"

namespace tfmt::graph {

// Between -1 and 1.
Tensor Noise(Random& random, DimSpan shape);

// From the text form without its first line, with noise for constants.
Graph Parsed(std::string_view text);

// About `nodes` operations of all kinds on activations of rank 4, with branches and joins.
Graph RandomGraph(Random& random, int nodes);

NamedTensors NoiseFor(const Graph& graph);
std::vector<Tensor> ResultsOf(const Graph& graph, const NamedTensors& inputs);
testing::AssertionResult SameResults(const Graph& a, const Graph& b);

int CountOf(const Graph& graph, std::string_view op);

}  // namespace tfmt::graph

#endif  // TFMT_TESTS_GRAPH_GRAPHS_H_
