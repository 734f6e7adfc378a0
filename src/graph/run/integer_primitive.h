// A quantized Conv or MatMul as one of oneDNN's kernels for u8 activations and s8 weights.
//
// The kernel adds up stored integers. A zero point z of the activations makes each sum too large by
// z times the sum of its weights, so that much comes off the bias. Padding would need another
// correction at each edge. There the kernel gets z itself, and weights with oneDNN's compensation.
//
// Weights of u8 with a zero point span 9 bits. They are split into two s8 that add up to them, and
// the kernel runs once for each.
//
// Without VNNI, most kernels add two products in 16 bits, which saturates if weights are above 64
// in magnitude. Such a kernel is refused for such weights, and the node then runs in f32.

#ifndef TFMT_GRAPH_RUN_INTEGER_PRIMITIVE_H_
#define TFMT_GRAPH_RUN_INTEGER_PRIMITIVE_H_

#include "graph/run/primitive.h"

namespace tfmt::graph {

// Refuses a node for which this CPU has no such kernel that is both fast and right. The kernel
// takes the weights as they lie if it can. It does all the node's post-ops and writes its result,
// or else does none and writes f32. With `generates`, it has its code too.
absl::StatusOr<Primitive> MakeIntegerPrimitive(const Graph& graph, const Node& node,
                                               bool generates = false);

// The format of that kernel's activations, and whether the node's values have it.
Format IntegerFormat(const Graph& graph, const Node& node);
bool HasIntegerFormats(const Graph& graph, const Node& node);

// The graph with u8 in place of s8 in its quantized results, which keep their real values.
absl::StatusOr<Graph> WithUnsignedResults(const Graph& graph);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_INTEGER_PRIMITIVE_H_
