// The rules for ONNX's casts and quantized operations. Constant weights become quantized or encoded
// tensors, so they stay packed through the passes and in the file.

#include "graph/onnx/lowering.h"
#include "graph/onnx/tensors.h"
#include "graph/ops/scaling.h"
#include "program/promotion.h"
#include "tfmt/encoding.h"
#include "tfmt/quantization.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

// The dtype that the attribute `key` names by ONNX's number.
DType TypeAttribute(Lowering& l, const std::string& key, DType otherwise) {
  if (l.call().Int(key, 0) == 0) return otherwise;
  const absl::StatusOr<DType> dtype = DTypeOfOnnx(l.call().Int(key, 0));
  if (!dtype.ok()) l.Refuse(Cat("data type ", l.call().Int(key, 0)));
  return dtype.value_or(otherwise);
}

bool Overflows(const Lowering& l, DType to) {
  return l.call().Int("saturate", 1) == 0 && IsFloat(to) && BitWidth(to) == 8;
}

ValueId LowerCast(Lowering& l) {
  const DType from = l.TypeOf(0);
  const DType to = l.Has(1) ? l.TypeOf(1) : TypeAttribute(l, "to", from);
  Attributes attributes = {{"to", Cat(to)}};
  if (to == DType::kF8E8M0) attributes["round_mode"] = l.call().Text("round_mode", "up");
  if (Overflows(l, to)) return l.Last("OverflowingCast", {l.In(0)}, attributes);
  const bool whole = !IsFloat(to) && to != DType::kBool;
  if (whole && !HoldsAll(to, from) && (!IsFloat(from) || BitWidth(to) < 8))
    attributes["wrap"] = Dims{1};
  const bool rounds = attributes.size() == 1 && !(whole && IsFloat(from));
  return l.Last(rounds ? "Reorder" : "Cast", {l.In(0)}, attributes);
}

// Input `input`, a scale or a zero point, as `dtype` and in a shape that broadcasts to the first.
ValueId Spread(Lowering& l, size_t input, DType dtype) {
  const ValueId own = l.As(l.In(input), dtype);
  const int64_t block = l.call().Int("block_size", 0);
  if (block == 0 && l.CountOf(input) == 1)
    return l.RankOf(input) == 0 ? own : l.Part("Squeeze", {own});
  const int axis = l.Checked(l.call().Axis("axis", 1, l.RankOf(0)), 0);
  if (block == 0) return l.Part("Unsqueeze", {own}, {{"axes", NumbersFrom(1, l.RankOf(0) - axis)}});
  const auto whole = [&](int64_t number) { return l.Constant(TensorOf(Dims{number}, {})); };
  const ValueId extent = l.Part("Gather", {l.Part("Shape", {l.In(0)}), whole(axis)});
  const ValueId blocks =
      l.Part("Div", {l.Part("Range", {whole(0), extent, whole(1)}), whole(block)});
  return l.Part("Gather", {own, blocks}, {{"axis", Dims{axis}}});
}

// The scale and the zero point of the node for integers of `dtype`, if they are single constants
// that a value can carry, and if its first input is computed in each run.
std::optional<Scaling> ActivationScaling(Lowering& l, DType dtype) {
  const auto single = [&](size_t input) { return l.IsFixed(input) && l.CountOf(input) == 1; };
  if (!l.ValueOf(0).from_inputs || l.ValueOf(0).data || !single(1) || (l.Has(2) && !single(2)) ||
      (l.Has(2) && l.TypeOf(2) != dtype) || IsFloat(dtype) || BitWidth(dtype) > 16) {
    return std::nullopt;
  }
  const Scaling scaling = {dtype, static_cast<float>(l.Number(1)),
                           l.Has(2) ? static_cast<int32_t>(l.Number(2)) : 0};
  return CheckScaling(scaling).ok() ? std::optional(scaling) : std::nullopt;
}

// `codes` with the node's scales and zero points, if those are constants.
std::optional<Tensor> WithOwnScales(const Lowering& l, const Tensor& codes) {
  if (!l.IsFixed(1)) return std::nullopt;
  return QuantizedWeights(l, codes, *l.ValueOf(1).data, 2, l.call().Int("axis", 1),
                          l.call().Int("block_size", 0));
}

// The integers of constant weights that a model from quantization-aware training quantizes itself.
std::optional<Tensor> CodesOfWeights(const Lowering& l, DType dtype) {
  if (!l.IsFixed(0) || IsFloat(dtype) || l.CountOf(0) <= kMostKnownElements) return std::nullopt;
  const absl::StatusOr<Tensor> codes =
      Tensor::Zeros(*Layout::Create(dtype, l.ValueOf(0).layout->shape()));
  const std::optional<Tensor> quantized = codes.ok() ? WithOwnScales(l, *codes) : std::nullopt;
  return quantized && Reorder(*l.ValueOf(0).data, *quantized).ok() ? std::optional(*codes)
                                                                   : std::nullopt;
}

ValueId LowerDequantize(Lowering& l) {
  const DType scale = l.TypeOf(1);
  const DType to = TypeAttribute(l, "output_dtype", BitWidth(scale) > 8 ? scale : DType::kF32);
  const std::optional<Tensor> quantized =
      l.IsFixed(0) ? WithOwnScales(l, *l.ValueOf(0).data) : std::nullopt;
  if (quantized) return l.As(l.Constant(*quantized, l.ValueOf(0).name), to);
  if (const std::optional<Scaling> scaling = ActivationScaling(l, l.TypeOf(0))) {
    ValueId value = QuantizedBehind(l.graph(), l.In(0));
    if (value == kNoValue || l.graph().value(value).scaling != scaling) {
      Attributes attributes = AttributesOf(*scaling);
      attributes.erase("to");
      value = l.Part("AsQuantized", {l.In(0)}, attributes);
    }
    return l.As(l.Last("Dequantize", {value}), to);
  }
  ValueId x = l.As(l.In(0), DType::kF32);
  if (l.Has(2)) x = l.Part("Sub", {x, Spread(l, 2, DType::kF32)});
  return l.As(l.Last("Mul", {x, Spread(l, 1, DType::kF32)}), to);
}

ValueId LowerQuantize(Lowering& l) {
  const DType to = l.Has(2) ? l.TypeOf(2) : TypeAttribute(l, "output_dtype", DType::kU8);
  const DType scale = l.TypeOf(1);
  const DType precision =
      TypeAttribute(l, "precision", IsFloat(scale) && BitWidth(scale) > 8 ? scale : DType::kF32);
  if (precision == DType::kF32 && l.TypeOf(0) == DType::kF32) {
    if (const std::optional<Tensor> codes = CodesOfWeights(l, to))
      return l.Constant(*codes, l.name());
    if (const std::optional<Scaling> scaling = ActivationScaling(l, to))
      return l.Last("AsIntegers", {l.Part("Quantize", {l.In(0)}, AttributesOf(*scaling))},
                    {{"to", Cat(to)}});
  }
  ValueId x = l.Part("Div", {l.As(l.In(0), precision), Spread(l, 1, precision)});
  x = l.As(x, DType::kF32);
  if (!IsFloat(to)) x = l.Part("Round", {x});
  if (l.Has(2)) x = l.Part("Add", {x, Spread(l, 2, DType::kF32)});
  return l.Last(Overflows(l, to) ? "OverflowingCast" : "Reorder", {x}, {{"to", Cat(to)}});
}

ValueId LowerDynamicQuantize(Lowering& l) {
  const Attributes all = {{"axes", NumbersFrom(0, l.RankOf(0))}};
  const auto number = [&](double value) { return l.Scalar(value, DType::kF32); };
  const auto end = [&](const std::string& op) {
    return l.Part(op, {l.Part("Squeeze", {l.Part("Reduce" + op, {l.In(0)}, all)}), number(0)});
  };
  const ValueId low = end("Min");
  const ValueId step = l.Part("Div", {l.Part("Sub", {end("Max"), low}), number(255)});
  const ValueId scale = l.Part("Where", {l.Part("Equal", {step, number(0)}), number(1), step});
  const ValueId zero = l.Part("Round", {l.Part("Div", {l.Part("Neg", {low}), scale})});
  if (l.Wants(1)) l.Set(1, scale);
  if (l.Wants(2)) l.Set(2, l.As(zero, DType::kU8));
  const ValueId codes = l.Part("Add", {l.Part("Round", {l.Part("Div", {l.In(0), scale})}), zero});
  return l.Last("Reorder", {codes}, {{"to", "u8"}});
}

// ONNX Runtime takes each array of MatMulNBits flat, or with one row for each output.
absl::StatusOr<Tensor> NBitsWeights(Format format, DimSpan shape,
                                    std::map<std::string, Tensor> planes) {
  for (auto& named : planes) {
    Tensor& plane = named.second;
    if (plane.rank() < 2 || plane.shape()[0] != shape[0]) continue;
    TFMT_ASSIGN_OR_RETURN(plane, Reshape(plane, {-1}));
  }
  return FromPlanes(format, shape, planes);
}

ValueId LowerMatMulNBits(Lowering& l) {
  if (l.call().Int("weight_prepacked", 0) != 0) {
    return l.Reject(
        "with weight_prepacked, its weights lie in the order of one GPU kernel, which tfmt "
        "cannot read; quantize the model again without that option");
  }
  if (l.Has(4)) return l.Refuse("g_idx");
  if (!l.IsFixed(1) || !l.IsFixed(2) || (l.Has(3) && !l.IsFixed(3)))
    return l.Refuse("weights that are not constants");
  const absl::StatusOr<Format> format = ParseFormat(Cat(
      "matmul_nbits(bits=", l.call().Int("bits", 4), ",group_size=", l.call().Int("block_size", 0),
      ",scale_dtype=", l.TypeOf(2), ",zero_points=",
      !l.Has(3)              ? "none"
      : IsFloat(l.TypeOf(3)) ? "float"
                             : "packed",
      ")"));
  if (!format.ok()) return l.Refuse(std::string(format.status().message()));
  std::map<std::string, Tensor> planes = {{"B", *l.ValueOf(1).data},
                                          {"scales", *l.ValueOf(2).data}};
  if (l.Has(3)) planes.emplace("zero_points", *l.ValueOf(3).data);
  const Dims shape = {l.call().Int("N", 0), l.call().Int("K", 0)};
  const ValueId weights = l.Constant(
      Within(Cat("MatMulNBits ", Quoted(l.ValueOf(1).name)), NBitsWeights(*format, shape, planes)),
      l.ValueOf(1).name);
  std::vector<ValueId> inputs = {l.As(l.In(0), DType::kF32), weights};
  if (l.Has(5)) inputs.push_back(l.As(l.In(5), DType::kF32));
  return l.As(l.Last("MatMul", inputs, {{"transB", Dims{1}}}), l.TypeOf(0));
}

constexpr LoweringRule kQuantizationRules[] = {
    {"Cast", LowerCast, 1, 1, "to:n,saturate:n,round_mode:s"},
    {"CastLike", LowerCast, 2, 2, "saturate:n,round_mode:s"},
    {"DequantizeLinear", LowerDequantize, 2, 3, "axis:n,block_size:n,output_dtype:n"},
    {"QuantizeLinear", LowerQuantize, 2, 3,
     "axis:n,block_size:n,output_dtype:n,precision:n,saturate:n"},
    {"com.microsoft.DequantizeLinear", LowerDequantize, 2, 3, "axis:n"},
    {"com.microsoft.QuantizeLinear", LowerQuantize, 2, 3, "axis:n"},
    {"DynamicQuantizeLinear", LowerDynamicQuantize},
    // An accuracy_level only permits less precision than tfmt uses.
    {"com.microsoft.MatMulNBits", LowerMatMulNBits, 3, 6,
     "K:n,N:n,bits:n,block_size:n,accuracy_level:n,weight_prepacked:n"},
};

}  // namespace

absl::Span<const LoweringRule> QuantizationRules() { return kQuantizationRules; }

std::optional<Tensor> QuantizedWeights(const Lowering& l, const Tensor& codes, const Tensor& scales,
                                       size_t zeros, int64_t axis, int64_t block) {
  if (BitWidth(codes.dtype()) > 16 || codes.rank() < 2 || (l.Has(zeros) && !l.IsFixed(zeros)))
    return std::nullopt;
  const absl::StatusOr<int> own_axis = l.call().Axis("", axis, codes.rank());
  const bool single = block == 0 && scales.layout().element_count() == 1;
  if (!single && !own_axis.ok()) return std::nullopt;
  const auto shaped = [&](const Tensor& tensor) -> absl::StatusOr<Tensor> {
    if (single) return Reshape(tensor, {});
    return block > 0 ? tensor : WithUnitAxes(tensor, 1, codes.rank() - 1 - *own_axis);
  };
  Quantization quantization = {shaped(scales).value_or(scales)};
  if (block > 0) quantization.groups = Groups{*own_axis, block};
  if (l.Has(zeros)) {
    const Tensor& given = *l.ValueOf(zeros).data;
    quantization.zero_points = shaped(given).value_or(given);
  }
  const absl::StatusOr<Tensor> quantized = codes.WithQuantization(quantization);
  return quantized.ok() ? std::optional(*quantized) : std::nullopt;
}

ValueId QuantizedBehind(const Graph& graph, ValueId value) {
  if (value == kNoValue || graph.value(value).producer < 0) return kNoValue;
  const Node& node = graph.nodes()[graph.value(value).producer];
  return node.op == "AsIntegers" && OpOf(graph, node) != nullptr ? node.inputs[0] : kNoValue;
}

}  // namespace tfmt::graph
