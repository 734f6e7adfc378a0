#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/scaling.h"
#include "graph/ops/support.h"
#include "tfmt/passes.h"

namespace tfmt::graph {

std::vector<std::string> UnsupportedOperations(const Graph& graph) {
  return UnknownNames(graph, nullptr);
}

absl::Status Verify(const Graph& graph, const Target& target) {
  TFMT_RETURN_IF_ERROR(CheckKnown(graph, &target));
  for (const Node& node : graph.nodes()) {
    const Value& result = graph.value(node.outputs[0]);
    const std::string name = Cat(Printable(node.op), " ", Quoted(result.name));
    if (IsDeferred(node)) {
      return absl::UnimplementedError(
          Cat("the shapes of ", name, " are not known before a run; if it follows one of the ",
              "target's own operators, give the target to the importer too"));
    }
    if (!HasLayouts(graph, node))
      return absl::UnimplementedError(
          Cat("neither the graph nor the target gives the shapes of ", name));
    if (node.rewritten) continue;
    if (HasScaledValues(graph, node) && !NeedsNoIntegerKernel(graph, node) &&
        !target.HasIntegerKernel(graph, node))
      return Invalid("the target has no integer kernel for ", name);
    if (!node.post_ops.empty() && !target.CanFuse(graph, node))
      return Invalid("the target cannot fuse the post-ops of ", name);
    if (Accepts(target, graph, node)) continue;
    std::string formats;
    for (const ValueId id : node.inputs)
      formats +=
          Cat(formats.empty() ? "" : ", ", id == kNoValue ? "_" : FormatOf(graph.value(id)).name());
    return Invalid("the target does not take ", name, " from ", formats, " to ",
                   result.layout->format().name());
  }
  return absl::OkStatus();
}

}  // namespace tfmt::graph
