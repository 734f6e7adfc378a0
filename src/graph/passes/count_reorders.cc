#include <algorithm>

#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/ops.h"
#include "tfmt/passes.h"

namespace tfmt::graph {

ReorderCount CountReorders(const Graph& graph, const Target& target) {
  ReorderCount count;
  const auto add = [&](const Value& value, const Layout& other) {
    ++(value.from_inputs ? count.activations : count.weights);
    count.bytes += value.layout->size_bytes() + other.size_bytes();
  };
  const auto add_if_different = [&](ValueId id, std::optional<Format> format) {
    if (id == kNoValue || !format || !graph.value(id).layout) return;
    const Layout wanted = InFormat(graph.value(id), *format).value_or(*graph.value(id).layout);
    if (!SameBytes(*graph.value(id).layout, wanted)) add(graph.value(id), wanted);
  };
  for (const Node& node : graph.nodes()) {
    const Value& result = graph.value(node.outputs[0]);
    if (result.data) continue;
    if (IsPureReorder(graph, node) || Is(graph, node, OpInfo::Kind::kTranspose)) {
      if (!IsFreeView(graph, node)) add(result, *graph.value(node.inputs[0]).layout);
    } else if (!Accepts(target, graph, node)) {
      const absl::StatusOr<std::vector<Choice>> choices = ChoicesOf(graph, node, target);
      if (!choices.ok()) continue;
      const Choice& cheapest =
          *std::min_element(choices->begin(), choices->end(),
                            [](const Choice& a, const Choice& b) { return a.cost < b.cost; });
      for (size_t i = 0; i < node.inputs.size(); ++i)
        add_if_different(node.inputs[i], cheapest.inputs[i]);
      for (size_t i = 0; i < node.outputs.size(); ++i)
        add_if_different(node.outputs[i], OutputOf(cheapest, i));
    }
  }
  return count;
}

}  // namespace tfmt::graph
