#include "graph/passes/verify.h"

#include <set>

#include "graph/ops/choices.h"
#include "graph/ops/ops.h"

namespace tfmt::graph {

std::vector<std::string> UnsupportedOperations(const Graph& graph) {
  std::set<std::string> seen;
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    const bool awaits = !names.empty() && node.attributes.contains(kAwaitsShapes);
    if (FindOp(node.op) == nullptr && !awaits && seen.insert(node.op).second)
      names.push_back(node.op);
  }
  return names;
}

absl::Status CheckRunnable(const Graph& graph) {
  if (graph.outputs().empty()) return Invalid("the graph has no outputs");
  std::string list;
  for (const std::string& name : UnsupportedOperations(graph))
    list += Cat(list.empty() ? "" : ", ", Printable(name));
  for (const Node& node : graph.nodes()) {
    if (OpOf(graph, node) == nullptr)
      return absl::UnimplementedError("the graph has unsupported operations: " + list);
  }
  return absl::OkStatus();
}

absl::Status Verify(const Graph& graph, const Target& target) {
  TFMT_RETURN_IF_ERROR(CheckRunnable(graph));
  for (const Node& node : graph.nodes()) {
    const Value& result = graph.value(node.outputs[0]);
    if (!node.post_ops.empty() && !target.CanFuse(graph, node)) {
      return Invalid("the target cannot fuse the post-ops of ", node.op, " ", Quoted(result.name));
    }
    if (Accepts(target, graph, node)) continue;
    std::string formats;
    for (const ValueId id : node.inputs)
      formats += Cat(formats.empty() ? "" : ", ", graph.value(id).layout->format().name());
    return Invalid("the target does not take ", node.op, " ", Quoted(result.name), " from ",
                   formats, " to ", result.layout->format().name());
  }
  return absl::OkStatus();
}

}  // namespace tfmt::graph
