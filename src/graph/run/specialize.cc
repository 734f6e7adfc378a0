#include "graph/run/specialize.h"

#include <algorithm>

#include "graph/onnx/lowering.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "graph/ops/support.h"
#include "tfmt/reorder.h"

namespace tfmt::graph {
namespace {

// For a post-op whose operand is now larger than the result that it was fused into.
absl::Status CopyUnfused(const Graph& graph, const Node& node, Rewriter& rewriter) {
  const ValueId result = node.outputs[0];
  size_t next = OwnInputCount(node);
  const Value& old = graph.value(result);
  const auto add = [&](Node part, bool is_last) {
    for (ValueId& input : part.inputs) input = rewriter.Find(input);
    part.outputs = {result};
    return rewriter.AddAs(std::move(part),
                          {{old.name, FormatOf(old), {}, is_last ? old.scaling : std::nullopt}});
  };
  TFMT_RETURN_IF_ERROR(
      add({node.op, {node.inputs.begin(), node.inputs.begin() + next}, node.attributes}, false));
  for (const PostOp& post : node.post_ops) {
    std::vector<ValueId> inputs = {result};
    if (post.operand != PostOp::Operand::kNone) {
      inputs.insert(post.operand == PostOp::Operand::kLeft ? inputs.begin() : inputs.end(),
                    node.inputs[next++]);
    }
    TFMT_RETURN_IF_ERROR(add({post.op, inputs, post.attributes}, &post == &node.post_ops.back()));
  }
  return absl::OkStatus();
}

std::string OnnxName(const Node& deferred) { return deferred.op.substr(kDeferredPrefix.size()); }

absl::Status LowerDeferred(const Graph& graph, Node node, Rewriter& rewriter) {
  node.op = OnnxName(node);
  for (ValueId& input : node.inputs) input = rewriter.Find(input);
  std::vector<std::string> names;
  for (const ValueId id : node.outputs) names.push_back(graph.value(id).name);
  for (const ValueId id : ParametersOf(node.op, node)) {
    const Value& parameter = rewriter.graph().value(id);
    if (parameter.data) continue;
    return absl::UnimplementedError(Cat("the shape of ", Printable(node.op), " ", Quoted(names[0]),
                                        " depends on the values of ", Quoted(parameter.name),
                                        ", which are not known before the run"));
  }
  const int64_t opset = OpCall{node.attributes}.Int(kDeferredOpset, 0);
  TFMT_ASSIGN_OR_RETURN(const std::vector<ValueId> results,
                        Within(Cat(Printable(node.op), " ", Quoted(names[0])),
                               Lower(rewriter.graph(), node, names, opset)));
  for (size_t i = 0; i < results.size(); ++i) rewriter.Replace(node.outputs[i], results[i]);
  return absl::OkStatus();
}

// The axes that a node names were counted at the planned rank.
absl::Status CheckRanks(const Graph& graph, const Node& node, Rewriter& rewriter) {
  for (const ValueId input : node.inputs) {
    const Value& planned = graph.value(input);
    const ValueId found = rewriter.Find(input);
    const Layout& layout = *rewriter.graph().value(found).layout;
    if (layout.rank() == planned.layout->rank()) continue;
    return Invalid(Quoted(planned.name), " would have shape ", layout.shape(),
                   ", of another rank than the planned ", planned.layout->shape(),
                   "; optimize the model for these extents (--dim)");
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<bool> ShapingInputs(const Graph& graph) {
  std::vector<bool> needed(graph.values().size());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const std::string op = IsDeferred(*node) ? OnnxName(*node) : node->op;
    const bool passes_on = op != "Shape" && op != "Size" &&
                           std::any_of(node->outputs.begin(), node->outputs.end(),
                                       [&](ValueId id) { return needed[id]; });
    if (!passes_on && !IsDeferred(*node)) continue;
    for (const ValueId id : passes_on ? node->inputs : ParametersOf(op, *node)) {
      if (id != kNoValue) needed[id] = true;
    }
  }
  std::vector<bool> shaping;
  for (const ValueId id : graph.inputs())
    shaping.push_back(needed[id] && graph.value(id).layout->element_count() <= kMostKnownElements);
  return shaping;
}

absl::StatusOr<Graph> Specialized(const Graph& graph, absl::Span<const Dims> shapes,
                                  absl::Span<const std::optional<Tensor>> values) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph, shapes));
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i]) continue;
    TFMT_ASSIGN_OR_RETURN(
        const ValueId constant,
        rewriter.graph().AddConstant(graph.value(graph.inputs()[i]).name, *values[i]));
    rewriter.Replace(graph.inputs()[i], constant);
  }
  for (const Node& node : graph.nodes()) {
    if (IsDeferred(node)) {
      TFMT_RETURN_IF_ERROR(LowerDeferred(graph, node, rewriter));
      continue;
    }
    TFMT_RETURN_IF_ERROR(CheckRanks(graph, node, rewriter));
    const absl::Status copied = rewriter.Copy(node);
    if (!copied.ok())
      TFMT_RETURN_IF_ERROR(node.post_ops.empty() ? copied : CopyUnfused(graph, node, rewriter));
  }
  return std::move(rewriter).Finish();
}

absl::StatusOr<Graph> WithPackedNodesDone(const Graph& graph) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  Graph& done = rewriter.graph();
  for (Node node : graph.nodes()) {
    for (ValueId& input : node.inputs) input = rewriter.Find(input);
    const auto constant = [&](ValueId id) { return IsConstant(done.value(id)); };
    if (OpOf(done, node) == nullptr || Is(done, node, OpInfo::Kind::kPrimitive) ||
        graph.value(node.outputs[0]).scaling ||
        !std::all_of(node.inputs.begin(), node.inputs.end(), constant)) {
      TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(node)));
      continue;
    }
    const Value& result = graph.value(node.outputs[0]);
    std::vector<Tensor> inputs;
    for (const ValueId id : node.inputs) inputs.push_back(*done.value(id).data);
    // A reorder that keeps its input packed changes nothing for this executor.
    ValueId id = node.inputs[0];
    if (!IsPacked(result)) {
      TFMT_ASSIGN_OR_RETURN(const Tensor data, Compute(node, inputs, *result.layout));
      TFMT_ASSIGN_OR_RETURN(id, done.AddConstant(result.name, data));
    }
    rewriter.Replace(node.outputs[0], id);
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
