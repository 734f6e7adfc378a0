// Passes over a graph. Each can be used alone, keeps finite results up to rounding, and drops what
// no output needs. All are safe to call from many threads. Link tfmt::passes.

#ifndef TFMT_PASSES_H_
#define TFMT_PASSES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "tfmt/graph.h"
#include "tfmt/target.h"

#pragma GCC visibility push(default)
namespace tfmt::graph {

// All the passes below, in a good order.
absl::StatusOr<Graph> Optimize(const Graph& graph, const Target& target);

// Asks the target for the shapes of its own operators' results, and infers those that follow.
absl::StatusOr<Graph> InferShapes(const Graph& graph, const Target& target);

// Computes what depends only on constants and fixed shapes, except for convolutions, large
// products, poolings and normalizations. It never decodes a quantized or encoded constant.
absl::StatusOr<Graph> FoldConstants(const Graph& graph);

// Makes one node of the parts that exporters write for a Gelu, a Silu, a HardSwish or a
// LayerNormalization, if the target lists that operator.
absl::StatusOr<Graph> FusePatterns(const Graph& graph, const Target& target);

// Moves transposes past the operations that they commute with, so that pairs cancel. A transpose
// that is left becomes a change of format, which moves no bytes.
absl::StatusOr<Graph> AbsorbTransposes(const Graph& graph);

// Folds constant scales and shifts per channel, which is how a batch norm is imported, into the
// weights and the bias of the Conv or MatMul before them.
absl::StatusOr<Graph> FoldBatchNorm(const Graph& graph);

// Folds Dequantize and Quantize into the operation between them, wherever the target has an integer
// kernel. The bias of such an operation becomes s32, if it is a whole number of the sums' units.
// Other operations stay in floats.
absl::StatusOr<Graph> FoldQuantization(const Graph& graph, const Target& target);

// Turns chains of elementwise operations into post-ops of the node before them, where the target
// can. If the target mixes formats, elementwise operations also absorb the reorders next to them.
absl::StatusOr<Graph> FuseElementwise(const Graph& graph, const Target& target);

struct Assignment {
  std::vector<Choice> choices = {};  // One per node.
  // The total cost of the nodes and the reorders. A value is reordered once into each other format
  // that its users want. The graph's outputs are row-major.
  double cost = 0;
  // True if the result is proven optimal. It always is for chains and series-parallel graphs.
  bool exact = true;
};

// Chooses formats by least total cost, in time linear in the graph's size. It ignores the reorders
// that the graph already has.
absl::StatusOr<Assignment> AssignFormats(const Graph& graph, const Target& target);

// Gives each node its assigned formats, and inserts a reorder wherever two differ. Nodes that need
// the same reorder share it. Constants that a choice encodes, fills or rewrites are made now.
absl::StatusOr<Graph> InsertReorders(const Graph& graph, const Assignment& assignment);

// Merges reorders that follow each other, shares equal ones and cancels those that undo each other.
// A cast that loses precision always stays.
absl::StatusOr<Graph> SimplifyReorders(const Graph& graph);

// Does the reorders of constants now. A quantized or encoded constant keeps its values exactly, and
// is decoded only if it is encoded and its reorder is into a plain format.
absl::StatusOr<Graph> PackWeights(const Graph& graph);

// Checks that the graph has outputs, that tfmt or the target knows all their operations, and that
// each node's formats are among the target's choices. A node on quantized values needs an integer
// kernel.
absl::Status Verify(const Graph& graph, const Target& target);

// The names of the operations that tfmt does not know, each once, in the graph's order.
std::vector<std::string> UnsupportedOperations(const Graph& graph);

struct ReorderCount {
  int64_t activations = 0;
  int64_t weights = 0;
  int64_t bytes = 0;  // The bytes that those reorders read and write.
};

// The reorders and transposes that move bytes in each run. A node whose formats the target does not
// take counts the reorders into its cheapest choice and back.
ReorderCount CountReorders(const Graph& graph, const Target& target);

}  // namespace tfmt::graph
#pragma GCC visibility pop

#endif  // TFMT_PASSES_H_
