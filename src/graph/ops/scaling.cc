#include "graph/ops/scaling.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "program/promotion.h"
#include "tfmt/quantization.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

bool InheritsScaling(OpInfo::Kind kind) {
  using enum OpInfo::Kind;
  return kind == kReorder || kind == kTranspose || kind == kReshape;
}

}  // namespace

absl::Status CheckScaling(const Scaling& scaling) {
  const int bits = BitWidth(scaling.dtype);
  if (IsFloat(scaling.dtype) || scaling.dtype == DType::kBool || (bits != 8 && bits != 16))
    return Invalid("a quantized value has integers of 8 or 16 bits, not ", scaling.dtype);
  if (!(scaling.scale >= 1e-30F && scaling.scale <= 1e30F))
    return Invalid("its scale must be from 1e-30 to 1e30, not ", double{scaling.scale});
  const auto [low, high] = StepsOf(scaling);
  if (low <= 0 && high >= 0) return absl::OkStatus();
  return Invalid("its zero point ", scaling.zero_point, " does not fit ", scaling.dtype);
}

absl::StatusOr<Scaling> ScalingIn(const Attributes& attributes, DType dtype) {
  const OpCall call = {attributes};
  if (!call.Has("scale")) return Invalid("it needs the attribute 'scale'");
  const int64_t zero_point = std::clamp<int64_t>(call.Int("zero_point", 0), INT32_MIN, INT32_MAX);
  const Scaling scaling = {dtype, static_cast<float>(call.Float("scale", 0)),
                           static_cast<int32_t>(zero_point)};
  TFMT_RETURN_IF_ERROR(CheckScaling(scaling));
  return scaling;
}

Attributes AttributesOf(const Scaling& scaling) {
  return {{"scale", std::vector<double>{scaling.scale}},
          {"to", Cat(scaling.dtype)},
          {"zero_point", Dims{scaling.zero_point}}};
}

absl::StatusOr<Scaling> QuantizeScaling(const Attributes& attributes) {
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(OpCall{attributes}.Text("to", "u8")));
  return ScalingIn(attributes, dtype);
}

absl::StatusOr<std::optional<Scaling>> ResultScaling(const Graph& graph, const Node& node,
                                                     const std::optional<Scaling>& given) {
  const Value& input = graph.value(node.inputs[0]);
  if (node.op == "Quantize" && node.post_ops.empty()) return QuantizeScaling(node.attributes);
  if (node.op == "AsQuantized") return ScalingIn(node.attributes, RealType(input));
  if ((node.op == "AsIntegers" || node.op == "Dequantize") && !input.scaling)
    return Invalid("its input ", Quoted(input.name), " is not a quantized result");
  if (node.op == "AsIntegers" &&
      OpCall{node.attributes}.Text("to", "") != Cat(input.scaling->dtype))
    return Invalid("'to' must be ", input.scaling->dtype, ", which its input stores");
  if (node.op == "Reorder" && input.scaling && node.attributes.contains("to"))
    return Invalid("it cannot cast a quantized result; use Dequantize");
  return InheritsScaling(FindOp(node.op)->kind) ? input.scaling : given;
}

std::pair<double, double> StepsOf(const Scaling& scaling) {
  const ValueSet stored = ValuesIn(scaling.dtype);
  return {stored.lowest - scaling.zero_point, stored.highest - scaling.zero_point};
}

bool HasScaledValues(const Graph& graph, const Node& node) {
  const auto scaled = [&](ValueId id) { return id != kNoValue && graph.value(id).scaling; };
  return std::ranges::any_of(node.inputs, scaled) || std::ranges::any_of(node.outputs, scaled);
}

bool NeedsNoIntegerKernel(const Graph& graph, const Node& node) {
  const OpInfo* op = OpOf(graph, node);
  if (op == nullptr || !node.post_ops.empty()) return false;
  if (node.op == "Quantize") return !graph.value(node.inputs[0]).scaling;
  return InheritsScaling(op->kind) || node.op == "Dequantize" || node.op == "Shape" ||
         Reinterprets(node);
}

bool KeepsCodes(const Graph& graph, const Node& node) {
  const OpInfo* op = OpOf(graph, node);
  const std::optional<Scaling>& scaling = graph.value(node.outputs[0]).scaling;
  if (op == nullptr || !scaling || !node.post_ops.empty()) return false;
  const auto alike = [&](ValueId id) { return graph.value(id).scaling == scaling; };
  if (node.op == "Concat") return std::ranges::all_of(node.inputs, alike);
  const bool picks = InheritsScaling(op->kind) ||
                     Lists(" Chunk Expand Gather GatherElements GatherND MaxPool Slice ", node.op);
  return picks && alike(node.inputs[0]);
}

std::vector<int> SummedAxes(const Graph& graph, const Node& node) {
  if (node.op == "MatMul") return {OpCall{node.attributes}.Int("transB", 0) != 0 ? 1 : 0};
  const int rank = graph.value(node.inputs[1]).layout->rank();
  std::vector<int> axes;
  for (int axis = rank + 1 - graph.value(node.inputs[0]).layout->rank(); axis < rank; ++axis)
    axes.push_back(axis);
  return axes;
}

std::optional<Tensor> UnitsOfSums(const Graph& graph, const Node& node) {
  if ((node.op != "Conv" && node.op != "MatMul") || OpOf(graph, node) == nullptr)
    return std::nullopt;
  const std::optional<Scaling>& source = graph.value(node.inputs[0]).scaling;
  const Value& weights = graph.value(node.inputs[1]);
  if (!source || !IsConstant(weights) || !weights.quantized ||
      (node.op == "MatMul" && weights.layout->rank() != 2)) {
    return std::nullopt;
  }
  const Quantization& quantization = *weights.data->quantization();
  if (quantization.groups) return std::nullopt;
  Dims channels = weights.layout->map().shape;
  for (const int axis : SummedAxes(graph, node)) channels[axis] = 1;
  absl::StatusOr<Tensor> units = Broadcast(quantization.scales, channels);
  if (units.ok()) units = Reshape(*units, {-1});
  if (units.ok()) units = Evaluate(Cast(*units, DType::kF32) * double{source->scale});
  return units.ok() ? std::optional(*units) : std::nullopt;
}

absl::Status WriteScaledNode(const Graph& graph, const Node& node, std::vector<Tensor> inputs,
                             const Tensor& out, Work& work) {
  if (KeepsCodes(graph, node) || Reinterprets(node)) {
    for (Tensor& input : inputs) input = input.WithoutQuantization();
    return WriteNode(node, inputs, out.WithoutQuantization(), work);
  }
  // Storing the result rounds it already.
  if (node.op == "Quantize" && node.post_ops.empty()) return work.Write(inputs[0], out);
  if (Is(graph, node, OpInfo::Kind::kElementwise) || node.op == "Concat")
    return WriteNode(node, inputs, out, work);

  // The other operations look at their tensors' dtypes, so they get real copies.
  for (Tensor& input : inputs) {
    if (input.quantization() == nullptr) continue;
    TFMT_ASSIGN_OR_RETURN(Tensor real, work.Temporary(DType::kF32, input.shape(), input.format()));
    TFMT_RETURN_IF_ERROR(work.Write(input, real));
    input = std::move(real);
  }
  if (out.quantization() == nullptr) return WriteNode(node, inputs, out, work);
  TFMT_ASSIGN_OR_RETURN(const Tensor real, work.Temporary(DType::kF32, out.shape(), out.format()));
  TFMT_RETURN_IF_ERROR(WriteNode(node, inputs, real, work));
  return work.Write(real, out);
}

}  // namespace tfmt::graph
