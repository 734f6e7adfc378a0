#include "graph/onnx/lowering.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "graph/ops/scaling.h"
#include "tfmt/element.h"

namespace tfmt::graph {
namespace {

std::optional<LoweringRule> RuleFor(std::string_view op) {
  for (const auto rules : {ShapeRules(), LayerRules(), NormalizationRules(), QuantizationRules(),
                           IntegerRules(), QLinearRules()}) {
    for (const LoweringRule& rule : rules) {
      if (rule.op == op) return rule;
    }
  }
  constexpr std::string_view kOursAlone =
      " AsIntegers AsQuantized Chunk Dequantize MaxPoolIndices OverflowingCast Quantize Reorder "
      "Silu ";
  const OpInfo* own = FindOp(op);
  if (own == nullptr || Lists(kOursAlone, op)) return std::nullopt;
  return LoweringRule{op, LowerDirectly, own->least_inputs, own->most_inputs, own->attributes};
}

// Between its QLinear operators, a model pools and moves bare integers. That is done to their real
// values instead, so that the integers keep their scale.
absl::StatusOr<std::vector<ValueId>> LowerOnRealValues(Graph& graph, Node node, ValueId quantized,
                                                       absl::Span<const std::string> names,
                                                       int64_t opset) {
  const Scaling scaling = *graph.value(quantized).scaling;
  TFMT_ASSIGN_OR_RETURN(node.inputs[0],
                        graph.Add("Dequantize", {quantized}, {}, {names[0] + ".input"}));
  std::vector<std::string> real_names;
  for (const std::string& name : names) real_names.push_back(name + ".real");
  TFMT_ASSIGN_OR_RETURN(std::vector<ValueId> results, Lower(graph, node, real_names, opset));
  for (size_t i = 0; i < results.size(); ++i) {
    if (RealType(graph.value(results[i])) != DType::kF32) continue;  // Indices, or a shape.
    TFMT_ASSIGN_OR_RETURN(
        const ValueId rounded,
        graph.Add("Quantize", {results[i]}, AttributesOf(scaling), {names[i] + ".quantized"}));
    TFMT_ASSIGN_OR_RETURN(
        results[i], graph.Add("AsIntegers", {rounded}, {{"to", Cat(scaling.dtype)}}, {names[i]}));
  }
  return results;
}

}  // namespace

bool CanLower(std::string_view op) { return RuleFor(op).has_value(); }

absl::Status CheckOnnxForm(const Node& node) {
  const LoweringRule rule = *RuleFor(node.op);
  if (node.inputs.size() > rule.most_inputs)
    return Invalid("it cannot take ", node.inputs.size(), " inputs");
  return CheckAttributes(rule.attributes, node.attributes);
}

std::vector<ValueId> ParametersOf(std::string_view op, const Node& node) {
  std::vector<ValueId> parameters;
  const LoweringRule rule = RuleFor(op).value_or(LoweringRule{});
  for (const char digit : rule.parameters) {
    const size_t input = digit - '0';
    if (input < node.inputs.size() && node.inputs[input] != kNoValue)
      parameters.push_back(node.inputs[input]);
  }
  return parameters;
}

absl::StatusOr<std::vector<ValueId>> Lower(Graph& graph, const Node& node,
                                           absl::Span<const std::string> names, int64_t opset) {
  const std::optional<LoweringRule> rule = RuleFor(node.op);
  if (!rule) return absl::UnimplementedError(Cat("tfmt has no rule for ", Quoted(node.op)));
  Lowering lowering(graph, node, names, opset);
  for (size_t i = 0; i < rule->least_inputs; ++i) {
    if (!lowering.Has(i)) return Invalid(node.op, " ", Quoted(names[0]), " lacks input ", i);
  }
  constexpr std::string_view kMovesIntegers =
      " DepthToSpace Flatten Gather MaxPool Reshape Shape Slice Split Squeeze Transpose Unsqueeze ";
  if (const ValueId quantized = QuantizedBehind(graph, lowering.In(0));
      quantized != kNoValue && Lists(kMovesIntegers, node.op))
    return LowerOnRealValues(graph, node, quantized, names, opset);
  const ValueId first = rule->lower(lowering);
  return std::move(lowering).Finish(first);
}

DType Lowering::TypeOf(size_t input) const { return RealType(ValueOf(input)); }

bool Lowering::IsFixed(size_t input) const {
  const Value& value = ValueOf(input);
  return value.data && !value.symbolic && !IsPacked(value);
}

Dims Lowering::Ints(size_t input, const std::string& key) {
  if (!Has(input)) return call().Ints(key);
  if (call().Has(key)) Reject(Cat("it has ", Quoted(key), " both as an input and as an attribute"));
  if (!IsFixed(input)) return Checked<Dims>(absl::AbortedError(key), {});
  return Checked(OpCall{node_.attributes, {*ValueOf(input).data}}.Parameter(0), {});
}

double Lowering::Number(size_t input) {
  return Checked(
      IsFixed(input) ? GetFlat<double>(*ValueOf(input).data, 0) : absl::AbortedError("a number"),
      0.0);
}

Attributes Lowering::Kept(std::string_view op) const {
  Attributes kept;
  for (const std::string_view entry : SplitText(FindOp(op)->attributes, ',')) {
    const auto found = node_.attributes.find(std::string(entry.substr(0, entry.find(':'))));
    if (found != node_.attributes.end()) kept.insert(*found);
  }
  return kept;
}

ValueId Lowering::Refuse(std::string_view form) {
  return Checked<ValueId>(absl::UnimplementedError(std::string(form)), kNoValue);
}

ValueId Lowering::Reject(std::string_view why) {
  return Checked<ValueId>(Invalid(Printable(node_.op), " ", Quoted(names_[0]), ": ", why),
                          kNoValue);
}

ValueId Lowering::Onnx(const std::string& name, std::string_view op, std::vector<ValueId> inputs,
                       Attributes attributes, std::optional<int64_t> opset) {
  if (!status_.ok()) return kNoValue;
  while (!inputs.empty() && inputs.back() == kNoValue) inputs.pop_back();
  const Node node = {std::string(op), std::move(inputs), std::move(attributes)};
  return Checked(Lower(graph_, node, {name}, opset.value_or(opset_)), {kNoValue})[0];
}

ValueId Lowering::Part(std::string_view op, std::vector<ValueId> inputs, Attributes attributes) {
  return Named(Cat(names_[0], ".", LowerCase(op)), op, std::move(inputs), std::move(attributes));
}

ValueId Lowering::Last(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                       size_t result) {
  return Named(names_[result], op, std::move(inputs), std::move(attributes));
}

ValueId Lowering::Named(const std::string& name, std::string_view op, std::vector<ValueId> inputs,
                        Attributes attributes) {
  if (!status_.ok()) return kNoValue;
  return Checked(graph_.Add(op, std::move(inputs), std::move(attributes), {name}), kNoValue);
}

ValueId Lowering::As(ValueId value, DType dtype) {
  if (value == kNoValue || RealType(graph_.value(value)) == dtype) return value;
  return Part("Reorder", {value}, {{"to", Cat(dtype)}});
}

ValueId Lowering::Constant(const absl::StatusOr<Tensor>& tensor, const std::string& name) {
  return Checked(tensor.ok()
                     ? graph_.AddConstant(name.empty() ? names_[0] + ".constant" : name, *tensor)
                     : tensor.status(),
                 kNoValue);
}

ValueId Lowering::Scalar(double number, DType dtype) {
  return Constant(TensorOf(absl::MakeConstSpan(&number, 1), {}, dtype));
}

absl::StatusOr<std::vector<ValueId>> Lowering::Finish(ValueId first) && {
  TFMT_RETURN_IF_ERROR(status_);
  results_[0] = first;
  if (std::count(results_.begin(), results_.end(), kNoValue) > 0)
    return absl::UnimplementedError(Cat(results_.size(), " outputs"));
  return std::move(results_);
}

ValueId LowerDirectly(Lowering& l) {
  return l.Last(l.node().op, l.node().inputs, l.Kept(l.node().op));
}

Dims NumbersFrom(int64_t first, int64_t end) {
  Dims numbers(std::max<int64_t>(end - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace tfmt::graph
