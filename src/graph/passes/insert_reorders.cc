#include "graph/ops/choices.h"
#include "graph/ops/constants.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "tfmt/passes.h"

namespace tfmt::graph {
namespace {

class ReorderInserter {
 public:
  ReorderInserter(const Graph& graph, Rewriter rewriter)
      : graph_(graph), rewriter_(std::move(rewriter)) {}

  absl::Status Apply(Node node, const Choice& choice) {
    const std::string name =
        Cat(Printable(node.op), " ", Quoted(graph_.value(node.outputs[0]).name));
    TFMT_ASSIGN_OR_RETURN(const Constants made,
                          Within(Cat("the choice for ", name), ConstantsFor(graph_, node, choice)));
    const bool shares = !choice.rewrite && choice.fields.empty();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId source = BehindReorders(graph_, node.inputs[i]);
      TFMT_ASSIGN_OR_RETURN(node.inputs[i], made[i] ? Replacement(source, *made[i], shares)
                                                    : Reordered(source, choice.inputs[i]));
    }
    std::vector<Format> formats;
    for (const ValueId id : node.outputs) {
      formats.push_back(OutputOf(choice, formats.size()));
      if (formats.back() == Format() || graph_.value(id).layout) continue;
      return Invalid("InsertReorders: ", Quoted(graph_.value(id).name),
                     " has no known shape, so it cannot have a format");
    }
    node.rewritten = node.rewritten || choice.rewrite || !choice.op.empty();
    if (!choice.op.empty() && choice.op != node.op) {
      if (FindOp(choice.op) != nullptr)
        return Invalid("the choice for ", name, " cannot give it the name of tfmt's ", choice.op);
      node.op = choice.op;
    }
    return rewriter_.Add(std::move(node), formats);
  }

  absl::StatusOr<Graph> Finish() && {
    std::vector<ValueId> outputs;
    for (const auto& [name, old] : graph_.outputs()) {
      const ValueId source = BehindReorders(graph_, old);
      const bool packed = IsPacked(graph_.value(source));
      TFMT_ASSIGN_OR_RETURN(outputs.emplace_back(),
                            Reordered(source, packed ? std::nullopt : std::optional(Format())));
    }
    return std::move(rewriter_).Finish(outputs);
  }

 private:
  absl::StatusOr<ValueId> Reordered(ValueId old, std::optional<Format> format) {
    const ValueId id = rewriter_.Find(old);
    Graph& graph = rewriter_.graph();
    if (id == kNoValue || !format || FormatOf(graph.value(id)) == *format) return id;
    const auto [found, is_new] = made_.try_emplace({old, format->name()}, kNoValue);
    if (is_new) {
      TFMT_ASSIGN_OR_RETURN(
          found->second,
          graph.Add("Reorder", {id}, {}, {Cat(graph.value(id).name, ".reordered"), *format}));
    }
    return found->second;
  }

  // `shares` says that `data` depends on nothing but the old constant and its new format.
  absl::StatusOr<ValueId> Replacement(ValueId old, const Tensor& data, bool shares) {
    const Value& constant = graph_.value(old);
    if (!shares) return rewriter_.graph().AddConstant(constant.name, data);
    if (FormatOf(constant) == data.format()) return rewriter_.Find(old);
    const auto [found, is_new] = made_.try_emplace({old, data.format().name()}, kNoValue);
    if (is_new) {
      TFMT_ASSIGN_OR_RETURN(found->second, rewriter_.graph().AddConstant(constant.name, data));
    }
    return found->second;
  }

  const Graph& graph_;
  Rewriter rewriter_;
  std::map<std::pair<ValueId, std::string>, ValueId> made_;  // By old value and format.
};

}  // namespace

absl::StatusOr<Graph> InsertReorders(const Graph& graph, const Assignment& assignment) {
  const auto fits = [](const Node& node, const Choice& choice) {
    return node.inputs.size() == choice.inputs.size();
  };
  if (!std::equal(graph.nodes().begin(), graph.nodes().end(), assignment.choices.begin(),
                  assignment.choices.end(), fits)) {
    return Invalid("InsertReorders: the assignment is for another graph");
  }
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  ReorderInserter inserter(graph, std::move(rewriter));
  for (size_t i = 0; i < graph.nodes().size(); ++i) {
    if (!IsPureReorder(graph, graph.nodes()[i]))
      TFMT_RETURN_IF_ERROR(inserter.Apply(graph.nodes()[i], assignment.choices[i]));
  }
  return std::move(inserter).Finish();
}

}  // namespace tfmt::graph
