#include <algorithm>

#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "program/promotion.h"
#include "tfmt/passes.h"

namespace tfmt::graph {

absl::StatusOr<Graph> SimplifyReorders(const Graph& graph) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  const Graph& simpler = rewriter.graph();
  std::map<std::pair<ValueId, std::string>, ValueId> made;
  const auto dtype_of = [&](ValueId id) { return simpler.value(id).layout->dtype(); };
  for (const Node& node : graph.nodes()) {
    if (!Is(graph, node, OpInfo::Kind::kReorder) || IsPacked(graph.value(node.inputs[0]))) {
      TFMT_RETURN_IF_ERROR(rewriter.Copy(node));
      continue;
    }
    const Layout& wanted = *graph.value(node.outputs[0]).layout;
    ValueId source = rewriter.Find(node.inputs[0]);
    // The reorder before is not needed if it keeps every value, or if its cast is the only one.
    while (*simpler.value(source).layout != wanted && simpler.value(source).producer >= 0) {
      const Node& before = simpler.nodes()[simpler.value(source).producer];
      if (!Is(simpler, before, OpInfo::Kind::kReorder) ||
          IsPacked(simpler.value(before.inputs[0])) ||
          (dtype_of(source) != wanted.dtype() &&
           !HoldsAll(dtype_of(source), dtype_of(before.inputs[0])))) {
        break;
      }
      source = before.inputs[0];
    }
    const auto [found, is_new] = made.try_emplace({source, wanted.ToString()}, source);
    if (is_new && *simpler.value(source).layout != wanted) {
      Node reorder = {"Reorder", {source}, {}, {}, node.outputs};
      if (dtype_of(source) != wanted.dtype()) reorder.attributes["to"] = Cat(wanted.dtype());
      TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(reorder)));
      found->second = rewriter.Find(node.outputs[0]);
    }
    rewriter.Replace(node.outputs[0], found->second);
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
