// Editing a graph. It is built again with the change, so that every node is checked again.

#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"

namespace tfmt::graph {
namespace {

struct GraphEdit {
  ValueId value;
  const Tensor* data = nullptr;  // For a constant: what replaces it.
  const Node* node = nullptr;    // For a result: what replaces its node.
};

class GraphEditor {
 public:
  GraphEditor(const Graph& source, const GraphEdit& edit)
      : source_(source), edit_(edit), ids_(source.values().size(), kNoValue) {}

  absl::StatusOr<Graph> Run() && {
    edited_.SetSourceFiles(source_.source_files());
    for (ValueId id = 0; id < std::ssize(ids_); ++id) TFMT_RETURN_IF_ERROR(Copy(id));
    for (const auto& [name, id] : source_.outputs())
      TFMT_RETURN_IF_ERROR(edited_.AddOutput(name, ids_[id]));
    return std::move(edited_);
  }

 private:
  absl::Status Copy(ValueId id) {
    if (ids_[id] != kNoValue) return absl::OkStatus();
    const Value& value = source_.value(id);
    if (value.producer >= 0) {
      const bool is_edited = value.producer == source_.value(edit_.value).producer;
      return CopyNode(is_edited ? *edit_.node : source_.nodes()[value.producer]);
    }
    TFMT_ASSIGN_OR_RETURN(
        ids_[id],
        value.data ? edited_.AddConstant(value.name, id == edit_.value ? *edit_.data : *value.data)
                   : edited_.AddInput(value.name, *value.layout, value.symbols));
    return absl::OkStatus();
  }

  absl::Status CopyNode(Node node) {
    for (ValueId& input : node.inputs) {
      if (input == kNoValue) continue;
      TFMT_RETURN_IF_ERROR(Copy(input));  // A new operand may have been added after the node.
      input = ids_[input];
    }
    const bool inferred = OpOf(edited_, node) != nullptr;
    std::vector<Result> results;
    for (const ValueId id : node.outputs) {
      const Value& value = source_.value(id);
      results.push_back(
          {value.name, FormatOf(value), inferred ? std::nullopt : value.layout, value.scaling});
    }
    TFMT_ASSIGN_OR_RETURN(const std::vector<ValueId> made, edited_.AddNode(node, results));
    for (size_t i = 0; i < made.size(); ++i) ids_[node.outputs[i]] = made[i];
    return absl::OkStatus();
  }

  const Graph& source_;
  GraphEdit edit_;
  std::vector<ValueId> ids_;
  Graph edited_;
};

absl::Status CheckExists(const Graph& graph, ValueId id) {
  return id >= 0 && id < std::ssize(graph.values()) ? absl::OkStatus()
                                                    : Invalid("there is no value ", id);
}

}  // namespace

absl::Status Graph::ReplaceConstant(ValueId constant, const Tensor& tensor) {
  TFMT_RETURN_IF_ERROR(CheckExists(*this, constant));
  if (!IsConstant(value(constant)))
    return Invalid(Quoted(value(constant).name), " is not a constant");
  TFMT_ASSIGN_OR_RETURN(*this, GraphEditor(*this, {.value = constant, .data = &tensor}).Run());
  return absl::OkStatus();
}

absl::Status Graph::AddPostOp(ValueId result, const PostOp& post, ValueId operand) {
  TFMT_RETURN_IF_ERROR(CheckExists(*this, result));
  if (value(result).producer < 0)
    return Invalid(Quoted(value(result).name), " is not the result of a node");
  if ((post.operand == PostOp::Operand::kNone) != (operand == kNoValue))
    return Invalid("a post-op needs both an operand and its side, or neither");
  Node node = nodes_[value(result).producer];
  node.post_ops.push_back(post);
  if (operand != kNoValue) {
    TFMT_RETURN_IF_ERROR(CheckExists(*this, operand));
    if (value(operand).producer >= value(result).producer) {
      return Invalid("the operand ", Quoted(value(operand).name), " is not computed before ",
                     Quoted(value(result).name));
    }
    node.inputs.push_back(operand);
  }
  TFMT_ASSIGN_OR_RETURN(*this, GraphEditor(*this, {.value = result, .node = &node}).Run());
  return absl::OkStatus();
}

}  // namespace tfmt::graph
