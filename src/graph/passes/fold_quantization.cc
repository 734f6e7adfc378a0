// Folding Dequantize and Quantize into the operations between them. ops/scaling.h has an example.

#include <algorithm>
#include <cmath>

#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "graph/ops/scaling.h"
#include "tfmt/passes.h"
#include "tfmt/quantization.h"
#include "tfmt/reduce.h"
#include "tfmt/reorder.h"

namespace tfmt::graph {
namespace {

bool IsPlain(const Graph& graph, const Node& node, std::string_view op) {
  return node.op == op && node.post_ops.empty() && !node.rewritten && OpOf(graph, node) != nullptr;
}

// Null unless an `op` without post-ops makes the value.
const Node* MadeBy(const Graph& graph, ValueId id, std::string_view op) {
  if (id == kNoValue || graph.value(id).producer < 0) return nullptr;
  const Node& node = graph.nodes()[graph.value(id).producer];
  return IsPlain(graph, node, op) ? &node : nullptr;
}

ValueId BeforeDequantize(const Graph& graph, ValueId id) {
  const Node* node = MadeBy(graph, id, "Dequantize");
  return node != nullptr && !graph.value(id).scaling ? node->inputs[0] : id;
}

// The value before any Relu or Clip that cuts off only what storing with `scaling` cuts off too.
ValueId BeforeNeedlessClamps(const Graph& graph, ValueId id, const Scaling& scaling) {
  const Node* relu = MadeBy(graph, id, "Relu");
  const Node* clamp = relu != nullptr ? relu : MadeBy(graph, id, "Clip");
  if (clamp == nullptr || graph.value(id).scaling) return id;
  const auto step = [&](const std::string& key, double otherwise) {
    return std::nearbyint(static_cast<float>(OpCall{clamp->attributes}.Float(key, otherwise)) /
                          scaling.scale);
  };
  const auto [low, high] = StepsOf(scaling);
  const bool needless =
      step("min", relu != nullptr ? 0 : -INFINITY) <= low && step("max", INFINITY) >= high;
  return needless ? clamp->inputs[0] : id;
}

// Makes the changes that suit every target. A Quantize that undoes a Dequantize or repeats another
// goes, and so does a needless clamp. Transposes and reshapes move the integers.
absl::StatusOr<Graph> WithFewerConversions(const Graph& graph) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  Graph& fewer = rewriter.graph();
  std::map<std::tuple<ValueId, DType, float, int32_t>, ValueId> quantized;
  for (Node node : graph.nodes()) {
    for (ValueId& input : node.inputs) input = rewriter.Find(input);
    const ValueId old = node.outputs[0];
    const ValueId codes = node.inputs.empty() ? kNoValue : BeforeDequantize(fewer, node.inputs[0]);
    const bool views =
        Is(fewer, node, OpInfo::Kind::kTranspose) || Is(fewer, node, OpInfo::Kind::kReshape);
    if (IsPlain(fewer, node, "Quantize")) {
      const Scaling scaling = *graph.value(old).scaling;
      node.inputs[0] = BeforeNeedlessClamps(fewer, node.inputs[0], scaling);
      const ValueId source = BeforeDequantize(fewer, node.inputs[0]);
      const auto [found, is_new] =
          quantized.try_emplace({source, scaling.dtype, scaling.scale, scaling.zero_point}, source);
      if (is_new && fewer.value(source).scaling != scaling) {
        TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(node)));
        found->second = rewriter.Find(old);
      }
      rewriter.Replace(old, found->second);
    } else if (views && codes != node.inputs[0]) {
      node.inputs[0] = codes;
      TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(node)));
      const Result real = {graph.value(old).name + ".real", FormatOf(graph.value(old))};
      TFMT_ASSIGN_OR_RETURN(const ValueId id,
                            fewer.Add("Dequantize", {rewriter.Find(old)}, {}, real));
      rewriter.Replace(old, id);
    } else {
      if (IsPlain(fewer, node, "Shape")) node.inputs[0] = codes;
      TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(node)));
    }
  }
  return std::move(rewriter).Finish();
}

// The bias of a Conv or a MatMul as s32 in the units of its sums, if that keeps its values.
std::optional<Tensor> IntegerBias(const Graph& graph, const Node& node) {
  const std::optional<Tensor> units =
      OwnInputCount(node) == 3 ? UnitsOfSums(graph, node) : std::nullopt;
  if (!units) return std::nullopt;
  const Value& bias = graph.value(node.inputs[2]);
  if (!IsConstant(bias) || IsPacked(bias)) return std::nullopt;
  absl::StatusOr<Tensor> whole =
      Evaluate(Cast(Cast(*bias.data, DType::kF64) / *units, DType::kS32));
  if (whole.ok()) whole = whole->WithQuantization({*units});
  // A quantizer may have rounded its own product of the two scales the other way.
  const bool same = whole.ok() && AllClose(*whole, *bias.data, {0x1p-22, 0}).value_or(false);
  return same ? std::optional(*whole) : std::nullopt;
}

class QuantizationFolder {
 public:
  QuantizationFolder(const Graph& graph, const Target& target)
      : graph_(graph), target_(target), users_(OnlyUsers(graph)), folded_(graph.values().size()) {}

  absl::StatusOr<Graph> Run() && {
    TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph_));
    for (const Node& old : graph_.nodes()) {
      if (folded_[old.outputs[0]]) continue;  // A Quantize that an earlier node has taken in.
      Node node = Folded(old).value_or(old);
      for (const ValueId id : node.outputs) folded_[id] = true;
      const std::optional<Tensor> bias = node.rewritten ? std::nullopt : IntegerBias(graph_, node);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        TFMT_ASSIGN_OR_RETURN(
            node.inputs[i],
            bias && i == 2 ? rewriter.graph().AddConstant(graph_.value(old.inputs[i]).name, *bias)
                           : rewriter.Find(node.inputs[i]));
      }
      TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(node)));
    }
    return std::move(rewriter).Finish();
  }

 private:
  // The node on quantized values, if the target has a kernel for that.
  std::optional<Node> Folded(const Node& old) const {
    const bool known = OpOf(graph_, old) != nullptr && !Is(graph_, old, OpInfo::Kind::kReorder);
    if (old.rewritten || !(known || (IsTargetsOwn(target_, old) && HasLayouts(graph_, old))))
      return std::nullopt;
    Node reading = old;
    for (ValueId& input : reading.inputs) input = BeforeDequantize(graph_, input);
    if (reading.inputs == old.inputs || !ReadsOnlyIntegers(reading)) return std::nullopt;
    Node writing = reading;
    for (ValueId& result : writing.outputs) {
      const int user = users_[result];
      if (user >= 0 && !graph_.value(result).scaling &&
          IsPlain(graph_, graph_.nodes()[user], "Quantize"))
        result = graph_.nodes()[user].outputs[0];
    }
    if (target_.HasIntegerKernel(graph_, writing)) return writing;
    if (writing.outputs != reading.outputs && target_.HasIntegerKernel(graph_, reading))
      return reading;
    return std::nullopt;
  }

  // Whether its own activations, and any weights that it multiplies them by, are quantized.
  bool ReadsOnlyIntegers(const Node& node) const {
    const bool multiplies = !node.foreign && (node.op.starts_with("Conv") || node.op == "MatMul");
    for (size_t i = 0; i < OwnInputCount(node); ++i) {
      if (node.inputs[i] == kNoValue) continue;
      const Value& input = graph_.value(node.inputs[i]);
      const bool matters = input.from_inputs || (multiplies && i == 1);
      if (matters && IsFloat(input.layout->dtype()) && !IsPacked(input)) return false;
    }
    return true;
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<int> users_;
  std::vector<bool> folded_;
};

}  // namespace

absl::StatusOr<Graph> FoldQuantization(const Graph& graph, const Target& target) {
  const auto scaled = [](const Value& value) { return value.scaling.has_value(); };
  if (std::ranges::none_of(graph.values(), scaled)) return WithoutUnused(graph);
  TFMT_ASSIGN_OR_RETURN(Graph next, WithFewerConversions(graph));
  // An activation between an operation and its Quantize becomes a part of the operation first.
  TFMT_ASSIGN_OR_RETURN(next, FuseElementwise(next, target));
  return QuantizationFolder(next, target).Run();
}

}  // namespace tfmt::graph
