#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "tfmt/passes.h"

namespace tfmt::graph {

absl::StatusOr<Graph> InsertReorders(const Graph& graph, const Assignment& assignment) {
  const auto fits = [](const Node& node, const Choice& choice) {
    return node.inputs.size() == choice.inputs.size();
  };
  if (!std::equal(graph.nodes().begin(), graph.nodes().end(), assignment.choices.begin(),
                  assignment.choices.end(), fits)) {
    return Invalid("InsertReorders: the assignment is for another graph");
  }
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  std::map<std::pair<ValueId, std::string>, ValueId> reordered;
  const auto in_format = [&](ValueId old, std::optional<Format> format) -> absl::StatusOr<ValueId> {
    const ValueId id = rewriter.Find(old);
    if (id == kNoValue || !format || FormatOf(rewriter.graph().value(id)) == *format) return id;
    const auto [found, is_new] = reordered.try_emplace({id, format->name()}, kNoValue);
    if (is_new) {
      TFMT_ASSIGN_OR_RETURN(
          found->second,
          rewriter.graph().Add("Reorder", {id}, {},
                               {Cat(rewriter.graph().value(id).name, ".reordered"), *format}));
    }
    return found->second;
  };
  for (size_t i = 0; i < graph.nodes().size(); ++i) {
    Node node = graph.nodes()[i];
    if (IsPureReorder(graph, node)) {
      rewriter.Replace(node.outputs[0], rewriter.Find(node.inputs[0]));
      continue;
    }
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      TFMT_ASSIGN_OR_RETURN(node.inputs[k],
                            in_format(node.inputs[k], assignment.choices[i].inputs[k]));
    }
    std::vector<Format> formats;
    for (const ValueId id : node.outputs) {
      formats.push_back(OutputOf(assignment.choices[i], formats.size()));
      if (formats.back() == Format() || graph.value(id).layout) continue;
      return Invalid("InsertReorders: ", Quoted(graph.value(id).name),
                     " has no known shape, so it cannot have a format");
    }
    TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(node), formats));
  }
  std::vector<ValueId> outputs;
  for (const auto& [name, old] : graph.outputs()) {
    const bool packed = IsPacked(rewriter.graph().value(rewriter.Find(old)));
    TFMT_ASSIGN_OR_RETURN(outputs.emplace_back(),
                          in_format(old, packed ? std::nullopt : std::optional(Format())));
  }
  return std::move(rewriter).Finish(outputs);
}

}  // namespace tfmt::graph
