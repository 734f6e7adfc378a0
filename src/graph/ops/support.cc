#include "graph/ops/support.h"

#include <algorithm>
#include <set>

#include "graph/ops/choices.h"
#include "graph/ops/rewriter.h"

namespace tfmt::graph {
namespace {

bool IsUnknown(const Node& node, const Target* target) {
  return node.foreign && !IsDeferred(node) && (target == nullptr || !IsTargetsOwn(*target, node));
}

}  // namespace

std::vector<std::string> UnknownNames(const Graph& graph, const Target* target) {
  std::set<std::string> seen;
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (IsUnknown(node, target) && seen.insert(node.op).second) names.push_back(node.op);
  }
  return names;
}

absl::Status CheckKnown(const Graph& graph, const Target* target) {
  if (graph.outputs().empty()) return Invalid("the graph has no outputs");
  std::string list;
  for (const std::string& name : UnknownNames(graph, target))
    list += Cat(list.empty() ? "" : ", ", Printable(name));
  if (list.empty()) return absl::OkStatus();
  const auto shaped = [&](ValueId id) { return id == kNoValue || graph.value(id).layout; };
  for (const Node& node : graph.nodes()) {
    if (!IsUnknown(node, target) || FindOp(node.op) == nullptr ||
        !std::all_of(node.inputs.begin(), node.inputs.end(), shaped)) {
      continue;
    }
    list += Cat("; ", std::string(WhyForeign(graph, node).message()));
    break;
  }
  return absl::UnimplementedError("the graph has unsupported operations: " + list);
}

}  // namespace tfmt::graph
