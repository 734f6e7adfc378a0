#include "graph/ops/rewriter.h"

#include <algorithm>

#include "graph/ops/layouts.h"

namespace tfmt::graph {
absl::StatusOr<Graph> WithoutUnused(Graph graph) {
  std::vector<bool> used(graph.values().size());
  const auto is_used = [&](ValueId id) { return used[id]; };
  const auto needed = [&](const Node& node) {
    return std::any_of(node.outputs.begin(), node.outputs.end(), is_used);
  };
  for (const auto& [name, id] : graph.outputs()) used[id] = true;
  for (const ValueId id : graph.inputs()) used[id] = true;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!needed(*node)) continue;
    for (const ValueId id : node->outputs) used[id] = true;
    for (const ValueId id : node->inputs) {
      if (id != kNoValue) used[id] = true;
    }
  }
  if (std::count(used.begin(), used.end(), false) == 0) return graph;
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  for (const Node& node : graph.nodes()) {
    if (needed(node)) TFMT_RETURN_IF_ERROR(rewriter.Copy(node));
  }
  return std::move(rewriter).Finish();
}

absl::StatusOr<Rewriter> Rewriter::Start(const Graph& source, absl::Span<const Dims> shapes) {
  Rewriter rewriter(source);
  rewriter.graph_.SetSourceFiles(source.source_files());
  for (size_t i = 0; i < source.inputs().size(); ++i) {
    const Value& input = source.value(source.inputs()[i]);
    TFMT_ASSIGN_OR_RETURN(
        const Layout layout,
        Layout::Create(input.layout->dtype(), shapes.empty() ? input.layout->shape() : shapes[i],
                       FormatOf(input)));
    TFMT_ASSIGN_OR_RETURN(
        rewriter.new_ids_[source.inputs()[i]],
        rewriter.graph_.AddInput(input.name, layout,
                                 shapes.empty() ? input.symbols : std::vector<std::string>()));
  }
  return rewriter;
}

ValueId Rewriter::Find(ValueId old) {
  if (old == kNoValue) return old;
  const Value& value = source_->value(old);
  if (new_ids_[old] == kNoValue && value.data) {
    new_ids_[old] = graph_.AddConstant(value.name, *value.data).value_or(kNoValue);
  }
  return new_ids_[old];
}

absl::Status Rewriter::Add(Node node, absl::Span<const Format> formats) {
  const std::vector<ValueId> old = node.outputs;
  const bool inferred = OpOf(graph_, node) != nullptr;
  std::vector<Result> results;
  for (const ValueId id : old) {
    const Value& value = source_->value(id);
    results.push_back({value.name,
                       results.size() < formats.size() ? formats[results.size()] : FormatOf(value),
                       inferred ? std::nullopt : value.layout, value.scaling});
  }
  return AddAs(std::move(node), results);
}

absl::Status Rewriter::AddAs(Node node, absl::Span<const Result> results) {
  const std::vector<ValueId> old = node.outputs;
  // A node that waited for the shapes of its inputs may turn out to have another form than ours.
  node.foreign = node.foreign || !source_->value(old[0]).layout;
  TFMT_ASSIGN_OR_RETURN(const std::vector<ValueId> made, graph_.AddNode(std::move(node), results));
  for (size_t i = 0; i < old.size(); ++i) Replace(old[i], made[i]);
  return absl::OkStatus();
}

absl::Status Rewriter::Copy(Node node) {
  for (ValueId& input : node.inputs) input = Find(input);
  return Add(std::move(node));
}

absl::StatusOr<Graph> Rewriter::Finish() && {
  std::vector<ValueId> outputs;
  for (const auto& [name, old] : source_->outputs()) outputs.push_back(Find(old));
  return std::move(*this).Finish(outputs);
}

absl::StatusOr<Graph> Rewriter::Finish(absl::Span<const ValueId> outputs) && {
  for (size_t i = 0; i < outputs.size(); ++i)
    TFMT_RETURN_IF_ERROR(graph_.AddOutput(source_->outputs()[i].first, outputs[i]));
  return WithoutUnused(std::move(graph_));
}

absl::Status WhyForeign(const Graph& graph, const Node& node) {
  const Value& result = graph.value(node.outputs[0]);
  const absl::StatusOr<Layout> layout = Infer(graph, node);
  absl::Status why = layout.status();
  if (node.outputs.size() > 1) why = Invalid("it cannot have ", node.outputs.size(), " results");
  if (why.ok() && layout->element_count() <= kMostKnownElements)
    why = Compute(node, InputsOf(graph, node), *layout).status();
  if (why.ok())
    why = Invalid("its result is ", layout->ToString(),
                  ", which does not fit the layout that was stated for it");
  return Within(Cat(node.op, " ", Quoted(result.name)), why);
}

std::vector<int> OnlyUsers(const Graph& graph) {
  std::vector<int> users(graph.values().size(), -1);
  std::vector<bool> seen(users.size());
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    for (const ValueId id : graph.nodes()[i].inputs) {
      if (id == kNoValue) continue;
      users[id] = seen[id] ? -1 : i;
      seen[id] = true;
    }
  }
  for (const auto& [name, id] : graph.outputs()) users[id] = -1;
  return users;
}

}  // namespace tfmt::graph
