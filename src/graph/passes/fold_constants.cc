#include <algorithm>

#include "base/arithmetic.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "tfmt/passes.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

// Exporters spell "keep this extent" as Reshape(x, Concat(Gather(Shape(x), 0), ...)), which would
// be worked out again for each new shape. This finds such a list, so that a constant with ONNX's 0
// can take its place. It runs the same operations on tags, which are numbers that name a value's
// axis.
class ExtentTracker {
 public:
  explicit ExtentTracker(const Graph& graph) : graph_(graph) {}

  void Visit(const Node& node) {
    const Value& result = graph_.value(node.outputs[0]);
    if (!result.data || !result.symbolic) return;
    std::vector<Tensor> inputs;
    if (node.op == "Shape") {
      if (!node.attributes.empty()) return;
      Dims tags(result.layout->element_count());
      for (int axis = 0; axis < std::ssize(tags); ++axis) tags[axis] = TagOf(node.inputs[0], axis);
      if (const absl::StatusOr<Tensor> tensor = TensorOf(tags, result.layout->shape()); tensor.ok())
        tags_.emplace(node.outputs[0], *tensor);
      return;
    }
    if (node.op != "Concat" && node.op != "Gather" && node.op != "Slice" &&
        !Is(graph_, node, OpInfo::Kind::kReshape)) {
      return;
    }
    for (const ValueId id : node.inputs) {
      const bool moved = node.op == "Concat" || inputs.empty();
      if (graph_.value(id).symbolic && !(moved && tags_.contains(id))) return;
      inputs.push_back(graph_.value(id).symbolic ? tags_.at(id) : *graph_.value(id).data);
    }
    if (const absl::StatusOr<Tensor> tensor = Compute(node, inputs, *result.layout); tensor.ok())
      tags_.emplace(node.outputs[0], *tensor);
  }

  // The constant list of a Reshape, if it has one.
  std::optional<Dims> FixedShape(const Node& node) const {
    if (node.op != "Reshape" || OpOf(graph_, node) == nullptr || !tags_.contains(node.inputs[1]))
      return std::nullopt;
    Dims shape = *OpCall{node.attributes, {tags_.at(node.inputs[1])}}.Parameter(0);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const bool kept = axis < kMaxRank && shape[axis] == TagOf(node.inputs[0], axis);
      if (!kept && shape[axis] < 1 && shape[axis] != -1) return std::nullopt;
      if (kept) shape[axis] = 0;
    }
    return shape;
  }

 private:
  static int64_t TagOf(ValueId value, int axis) { return -2 - int64_t{value} * kMaxRank - axis; }

  const Graph& graph_;
  std::unordered_map<ValueId, Tensor> tags_;
};

// A transpose or a reshape of a quantized constant, if its scales can follow.
std::optional<Tensor> QuantizedView(const Graph& graph, const Node& node, const Layout& result) {
  const Value& input = graph.value(node.inputs[0]);
  if (!input.quantized) return std::nullopt;
  absl::StatusOr<Tensor> view = absl::UnimplementedError("");
  if (Is(graph, node, OpInfo::Kind::kReshape)) view = Reshape(*input.data, result.shape());
  if (Is(graph, node, OpInfo::Kind::kTranspose))
    view = Permute(*input.data, PermutationOf({node.attributes}, result.rank()));
  if (view.ok()) view = To(*view, result.format());
  return view.ok() && view->quantization() != nullptr ? std::optional(*view) : std::nullopt;
}

// The engine's convolutions and products are slow, but one that makes a table of positions is
// small.
bool IsCheapToFold(const Graph& graph, const Node& node, const Layout& result) {
  constexpr int64_t kMostProducts = 1 << 22;
  if (!Is(graph, node, OpInfo::Kind::kPrimitive) || node.op.starts_with("Reduce")) return true;
  return node.op == "MatMul" &&
         CappedProduct(result.element_count(),
                       graph.value(node.inputs[0]).layout->shape().back()) <= kMostProducts;
}

// The result of a node whose inputs are those of `graph`, if it is to be a constant.
absl::StatusOr<std::optional<Tensor>> Folded(const Graph& graph, const Node& node,
                                             const Value& result) {
  const auto constant = [&](ValueId id) { return IsConstant(graph.value(id)); };
  const auto packed = [&](ValueId id) { return IsPacked(graph.value(id)); };
  if (OpOf(graph, node) == nullptr || !result.layout || result.scaling || node.rewritten ||
      !IsCheapToFold(graph, node, *result.layout) ||
      !std::all_of(node.inputs.begin(), node.inputs.end(), constant)) {
    return std::nullopt;
  }
  if (std::any_of(node.inputs.begin(), node.inputs.end(), packed))
    return QuantizedView(graph, node, *result.layout);
  return Compute(node, InputsOf(graph, node), *result.layout);
}

}  // namespace

absl::StatusOr<Graph> FoldConstants(const Graph& graph) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  Graph& folded = rewriter.graph();
  ExtentTracker extents(graph);
  for (Node node : graph.nodes()) {
    const Value& result = graph.value(node.outputs[0]);
    if (result.data && !result.symbolic) continue;  // The rewriter takes it for a constant.
    extents.Visit(node);
    const std::optional<Dims> shape = extents.FixedShape(node);
    for (ValueId& input : node.inputs) input = rewriter.Find(input);
    if (shape) {
      TFMT_ASSIGN_OR_RETURN(const Tensor list, TensorOf(*shape, {std::ssize(*shape)}));
      TFMT_ASSIGN_OR_RETURN(node.inputs[1], folded.AddConstant(result.name + ".shape", list));
      node.attributes.clear();
    }
    TFMT_ASSIGN_OR_RETURN(const std::optional<Tensor> data, Folded(folded, node, result));
    if (!data) {
      TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(node)));
      continue;
    }
    TFMT_ASSIGN_OR_RETURN(const ValueId constant, folded.AddConstant(result.name, *data));
    rewriter.Replace(node.outputs[0], constant);
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
