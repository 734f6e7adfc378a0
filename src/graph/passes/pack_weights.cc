#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "tfmt/passes.h"
#include "tfmt/reorder.h"

namespace tfmt::graph {

absl::StatusOr<Graph> PackWeights(const Graph& graph) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  for (const Node& node : graph.nodes()) {
    // Casting a packed constant would decode it, so that is left to the run.
    if (!Is(graph, node, OpInfo::Kind::kReorder) || !IsConstant(graph.value(node.inputs[0])) ||
        (IsPacked(graph.value(node.inputs[0])) && node.attributes.contains("to"))) {
      TFMT_RETURN_IF_ERROR(rewriter.Copy(node));
      continue;
    }
    const Value& weights = graph.value(node.inputs[0]);
    TFMT_ASSIGN_OR_RETURN(
        const Tensor packed,
        Within(Quoted(weights.name), To(*weights.data, *graph.value(node.outputs[0]).layout)));
    TFMT_ASSIGN_OR_RETURN(const ValueId constant,
                          rewriter.graph().AddConstant(weights.name, packed));
    rewriter.Replace(node.outputs[0], constant);
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
