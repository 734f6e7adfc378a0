#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "tfmt/passes.h"

namespace tfmt::graph {

absl::StatusOr<Graph> InferShapes(const Graph& graph, const Target& target) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  for (Node node : graph.nodes()) {
    for (ValueId& input : node.inputs) input = rewriter.Find(input);
    if (!IsTargetsOwn(target, node) || node.rewritten) {
      TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(node)));
      continue;
    }
    std::vector<Result> results;
    for (const ValueId id : node.outputs) {
      const Value& value = graph.value(id);
      results.push_back({value.name, FormatOf(value), value.layout, value.scaling});
    }
    TFMT_RETURN_IF_ERROR(StateResults(target, rewriter.graph(), node, results));
    TFMT_RETURN_IF_ERROR(rewriter.AddAs(std::move(node), results));
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
