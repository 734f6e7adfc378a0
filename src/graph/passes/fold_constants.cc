#include <algorithm>

#include "graph/ops/rewriter.h"
#include "tfmt/passes.h"

namespace tfmt::graph {

absl::StatusOr<Graph> FoldConstants(const Graph& graph) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  Graph& folded = rewriter.graph();
  for (Node node : graph.nodes()) {
    const Value& result = graph.value(node.outputs[0]);
    if (result.data && !result.symbolic) continue;  // The rewriter takes it for a constant.
    const OpInfo* op = OpOf(graph, node);
    for (ValueId& input : node.inputs) input = rewriter.Find(input);
    const auto fixed = [&](ValueId id) { return IsConstant(folded.value(id)); };
    if (op == nullptr || op->kind == OpInfo::Kind::kPrimitive ||
        !std::all_of(node.inputs.begin(), node.inputs.end(), fixed)) {
      TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(node)));
      continue;
    }
    TFMT_ASSIGN_OR_RETURN(const Tensor data, Compute(node, InputsOf(folded, node), *result.layout));
    TFMT_ASSIGN_OR_RETURN(const ValueId constant, folded.AddConstant(result.name, data));
    rewriter.Replace(node.outputs[0], constant);
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
