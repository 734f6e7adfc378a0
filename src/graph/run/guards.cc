#include "graph/run/guards.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/layouts.h"
#include "tfmt/element.h"
#include "tfmt/quantization.h"
#include "tfmt/reduce.h"

namespace tfmt::graph {
namespace {

// The square of this, and a long sum of such squares, still fit an f32.
constexpr float kModest = 1e15F;

bool MakesExtremes(const std::string& op, const Attributes& attributes, bool constant_operand) {
  for (const std::string_view name : {"Log", "Sqrt", "Reciprocal", "Pow", "Exp", "Mod"}) {
    if (op == name) return true;
  }
  return (op == "Div" && !constant_operand) ||
         !(std::abs(OpCall{attributes}.Float("value", 0)) <= kModest);
}

absl::Status CheckLargest(const Expr& values, int rank, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const Tensor largest, work.Temporary(DType::kF32, Dims(rank, 1)));
  TFMT_RETURN_IF_ERROR(work.Reduce(Reducer::kMax, values, largest));
  return work.Do([largest] {
    const bool modest = *static_cast<const float*>(largest.data()) <= kModest;
    return modest ? absl::OkStatus() : absl::AbortedError("");
  });
}

}  // namespace

bool IsModest(const Tensor& tensor) {
  const Quantization* quantization = tensor.quantization();
  // Stored integers are finite, and small beside the limit.
  if (quantization != nullptr && !IsFloat(tensor.dtype())) return IsModest(quantization->scales);
  if (!IsFloat(tensor.dtype()) || tensor.layout().element_count() == 0) return true;
  const absl::StatusOr<Tensor> largest = Max(Abs(tensor));
  return largest.ok() && GetFlat<double>(*largest, 0).value_or(NAN) <= kModest;
}

Guards::Guards(const Graph& graph, absl::FunctionRef<bool(const Value&)> is_modest)
    : graph_(graph), in_doubt_(graph.values().size()) {
  for (ValueId id = 0; id < std::ssize(in_doubt_); ++id)
    in_doubt_[id] = graph.value(id).data && !is_modest(graph.value(id));
  for (const ValueId id : graph.inputs()) in_doubt_[id] = IsFloat(graph.value(id).layout->dtype());
}

absl::Status Guards::Check(const Node& node, const Primitive& primitive,
                           absl::Span<const Tensor> inputs, Work& work) {
  // Masks put very low numbers before a Softmax, and those do no harm.
  if (primitive.takes == Primitive::Takes::kModestMaximum)
    return CheckLargest(inputs[0], inputs[0].rank(), work);
  const size_t read = OwnInputCount(node) + (primitive.addend ? 1 : 0);
  for (size_t i = 0; primitive.takes == Primitive::Takes::kModestSizes && i < read; ++i) {
    if (!in_doubt_[node.inputs[i]]) continue;
    in_doubt_[node.inputs[i]] = false;
    TFMT_RETURN_IF_ERROR(CheckLargest(Abs(inputs[i]), inputs[i].rank(), work));
  }
  return absl::OkStatus();
}

void Guards::Pass(const Node& node) {
  const Value& result = graph_.value(node.outputs[0]);
  if (!IsFloat(result.layout->dtype()) || result.data) return;
  // A narrow float overflows at ordinary sizes.
  bool doubt = BitWidth(result.layout->dtype()) < 32;
  bool constant_operands = true;  // None of them 0, so that dividing by one is safe.
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& input = graph_.value(node.inputs[i]);
    const bool single = input.data && input.layout->element_count() == 1;
    const double size = single ? std::abs(GetFlat<double>(*input.data, 0).value_or(NAN)) : 0;
    doubt = doubt || in_doubt_[node.inputs[i]];
    constant_operands = constant_operands && (i == 0 || size >= 1 / kModest);
  }
  doubt = doubt || MakesExtremes(node.op, node.attributes, constant_operands);
  for (const PostOp& post : node.post_ops) doubt = doubt || MakesExtremes(post.op, {}, false);
  // The weights of a Softmax are between 0 and 1, and its input was checked.
  in_doubt_[node.outputs[0]] = doubt && node.op != "Softmax";
}

}  // namespace tfmt::graph
