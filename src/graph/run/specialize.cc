#include "graph/run/specialize.h"

#include "graph/ops/rewriter.h"

namespace tfmt::graph {
namespace {

// For a post-op whose operand is now larger than the result that it was fused into.
absl::Status CopyUnfused(const Node& node, Rewriter& rewriter) {
  const ValueId result = node.outputs[0];
  size_t next = OwnInputCount(node);
  TFMT_RETURN_IF_ERROR(rewriter.Copy(
      {node.op, {node.inputs.begin(), node.inputs.begin() + next}, node.attributes, {}, {result}}));
  for (const PostOp& post : node.post_ops) {
    std::vector<ValueId> inputs = {result};
    if (post.operand != PostOp::Operand::kNone) {
      inputs.insert(post.operand == PostOp::Operand::kLeft ? inputs.begin() : inputs.end(),
                    node.inputs[next++]);
    }
    TFMT_RETURN_IF_ERROR(rewriter.Copy({post.op, inputs, post.attributes, {}, {result}}));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Graph> Resized(const Graph& graph, absl::Span<const Dims> shapes) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph, shapes));
  for (const Node& node : graph.nodes()) {
    // The axes that later nodes name were counted at the planned rank.
    for (const ValueId input : node.inputs) {
      const Value& planned = graph.value(input);
      const ValueId found = rewriter.Find(input);
      const Layout& layout = *rewriter.graph().value(found).layout;
      if (layout.rank() == planned.layout->rank()) continue;
      return Invalid(Quoted(planned.name), " would have shape ", layout.shape(),
                     ", of another rank than the planned ", planned.layout->shape(),
                     "; optimize the model for these extents (--dim)");
    }
    if (!rewriter.Copy(node).ok()) TFMT_RETURN_IF_ERROR(CopyUnfused(node, rewriter));
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
