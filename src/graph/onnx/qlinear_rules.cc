// The rules for the QLinear operators of ONNX and of ONNX Runtime. Each becomes what the other form
// of a quantized model has in its place: DequantizeLinear, an operation on floats, and
// QuantizeLinear. A quantized input is three inputs: its integers, its scale and its zero point.

#include <onnx/onnx_pb.h>

#include "graph/onnx/lowering.h"

namespace tfmt::graph {
namespace {

using ::onnx::TensorProto;

// The real values of the quantized input `input`. A list of scales lies along `axis`.
ValueId RealInput(Lowering& l, size_t input, int64_t axis = 1) {
  return l.Onnx(Cat(l.name(), ".input", input), "DequantizeLinear",
                {l.In(input), l.In(input + 1), l.In(input + 2)},
                {{"axis", Dims{axis}}, {"output_dtype", Dims{TensorProto::FLOAT}}});
}

// The node's result, with the scale at input `scale`. Without a zero point after that, its integers
// are like those of input `like`.
ValueId QuantizedResult(Lowering& l, ValueId real, size_t scale, size_t like = 0) {
  const int64_t dtype =
      l.Has(like) && l.TypeOf(like) == DType::kS8 ? TensorProto::INT8 : TensorProto::UINT8;
  return l.Onnx(l.name(), "QuantizeLinear", {real, l.In(scale), l.In(scale + 1)},
                {{"output_dtype", Dims{dtype}}, {"precision", Dims{TensorProto::FLOAT}}});
}

// The node's operation on floats, whose name is what follows "QLinear".
ValueId OnFloats(Lowering& l, std::vector<ValueId> inputs) {
  constexpr std::string_view kPrefix = "QLinear";
  if (l.call().Int("channels_last", 0) != 0) return l.Refuse("channels_last");
  const std::string op = l.node().op.substr(l.node().op.find(kPrefix) + kPrefix.size());
  Attributes attributes = l.node().attributes;
  if (op == "Softmax") attributes.try_emplace("axis", Dims{-1});  // Whatever its opset.
  return l.Onnx(l.name() + ".real", op, std::move(inputs), attributes,
                l.call().Int("opset", l.opset()));
}

// The s32 bias at `input`, which counts in the units of the sums of the first two quantized inputs.
ValueId RealBias(Lowering& l, size_t input) {
  if (!l.Has(input)) return kNoValue;
  const ValueId units = l.Part("Mul", {l.As(l.In(1), DType::kF32), l.As(l.In(4), DType::kF32)});
  return l.Named(l.name() + ".bias", "Mul", {l.As(l.In(input), DType::kF32), units});
}

ValueId LowerQLinearConv(Lowering& l) {
  return QuantizedResult(l, OnFloats(l, {RealInput(l, 0), RealInput(l, 3, 0), RealBias(l, 8)}), 6);
}

ValueId LowerQLinearMatMul(Lowering& l) {
  for (const size_t scale : {1, 4, 6}) {
    if (l.CountOf(scale) > 1 && (l.RankOf(scale) > 1 || scale == 6))
      return l.Refuse("scales along several axes, or along its result");
  }
  return QuantizedResult(l, OnFloats(l, {RealInput(l, 0, -2), RealInput(l, 3, -1)}), 6);
}

ValueId LowerQGemm(Lowering& l) {
  Attributes attributes = l.node().attributes;
  attributes["beta"] = std::vector{l.call().Float("alpha", 1)};
  const int64_t outputs = l.call().Int("transB", 0) != 0 ? 0 : 1;
  const ValueId real =
      l.Onnx(l.Has(7) ? l.name() + ".real" : l.name(), "Gemm",
             {RealInput(l, 0), RealInput(l, 3, outputs), RealBias(l, 6)}, attributes);
  return l.Has(7) ? QuantizedResult(l, real, 7) : real;
}

ValueId LowerQLinearUnary(Lowering& l) {
  return QuantizedResult(l, OnFloats(l, {RealInput(l, 0)}), 3);
}

ValueId LowerQLinearBinary(Lowering& l) {
  return QuantizedResult(l, OnFloats(l, {RealInput(l, 0), RealInput(l, 3)}), 6);
}

ValueId LowerQLinearWhere(Lowering& l) {
  return QuantizedResult(l, OnFloats(l, {l.In(0), RealInput(l, 1), RealInput(l, 4)}), 7, 1);
}

ValueId LowerQLinearConcat(Lowering& l) {
  std::vector<ValueId> parts;
  for (size_t input = 2; input < l.node().inputs.size(); input += 3)
    parts.push_back(RealInput(l, input));
  return QuantizedResult(l, OnFloats(l, parts), 0, 2);
}

constexpr LoweringRule kQLinearRules[] = {
    {"QLinearConv", LowerQLinearConv, 8, 9, kConvAttributes},
    {"QLinearMatMul", LowerQLinearMatMul, 8, 8},
    {"com.microsoft.QGemm", LowerQGemm, 6, 9, "alpha:f,transA:n,transB:n"},
    {"com.microsoft.QLinearAdd", LowerQLinearBinary, 2, 8},
    {"com.microsoft.QLinearMul", LowerQLinearBinary, 2, 8},
    {"com.microsoft.QLinearSigmoid", LowerQLinearUnary, 2, 5},
    {"com.microsoft.QLinearLeakyRelu", LowerQLinearUnary, 2, 5, "alpha:f"},
    {"com.microsoft.QLinearSoftmax", LowerQLinearUnary, 2, 5, "axis:n,opset:n"},
    {"com.microsoft.QLinearGlobalAveragePool", LowerQLinearUnary, 2, 5, "channels_last:n"},
    {"com.microsoft.QLinearAveragePool", LowerQLinearUnary, 2, 5,
     "auto_pad:s,ceil_mode:n,channels_last:n,count_include_pad:n,kernel_shape:i,pads:i,strides:i"},
    {"com.microsoft.QLinearWhere", LowerQLinearWhere, 9, 9},
    {"com.microsoft.QLinearConcat", LowerQLinearConcat, 5, OpInfo::kAny, "axis:n"},
};

}  // namespace

absl::Span<const LoweringRule> QLinearRules() { return kQLinearRules; }

}  // namespace tfmt::graph
