// The rules for ONNX's casts and quantized operations. Constant weights become quantized or encoded
// tensors, so they stay packed through the passes and in the file.

#include "graph/onnx/lowering.h"
#include "graph/onnx/tensors.h"
#include "program/promotion.h"
#include "tfmt/encoding.h"
#include "tfmt/quantization.h"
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

// The constant input `codes` with a quantization along `axis`, if tfmt has one for it.
std::optional<Tensor> AsQuantized(const Lowering& l, size_t codes, const Tensor& scales,
                                  size_t zeros, int64_t axis, int64_t block = 0) {
  if (!l.IsFixed(codes) || BitWidth(l.TypeOf(codes)) > 16 || l.RankOf(codes) < 2 ||
      (l.Has(zeros) && !l.IsFixed(zeros))) {
    return std::nullopt;
  }
  const int rank = l.RankOf(codes);
  const absl::StatusOr<int> own_axis = l.call().Axis("", axis, rank);
  const bool single = block == 0 && scales.layout().element_count() == 1;
  if (!single && !own_axis.ok()) return std::nullopt;
  const auto shaped = [&](const Tensor& tensor) -> absl::StatusOr<Tensor> {
    if (single) return Reshape(tensor, {});
    return block > 0 ? tensor : WithUnitAxes(tensor, 1, rank - 1 - *own_axis);
  };
  Quantization quantization = {shaped(scales).value_or(scales)};
  if (block > 0) quantization.groups = Groups{*own_axis, block};
  if (l.Has(zeros)) {
    const Tensor& given = *l.ValueOf(zeros).data;
    quantization.zero_points = shaped(given).value_or(given);
  }
  const absl::StatusOr<Tensor> quantized = l.ValueOf(codes).data->WithQuantization(quantization);
  return quantized.ok() ? std::optional(*quantized) : std::nullopt;
}

ValueId LowerDequantize(Lowering& l) {
  const DType scale = l.TypeOf(1);
  const DType to = TypeAttribute(l, "output_dtype", BitWidth(scale) > 8 ? scale : DType::kF32);
  const std::optional<Tensor> quantized =
      l.IsFixed(1) ? AsQuantized(l, 0, *l.ValueOf(1).data, 2, l.call().Int("axis", 1),
                                 l.call().Int("block_size", 0))
                   : std::nullopt;
  if (quantized) return l.As(l.Constant(*quantized, l.ValueOf(0).name), to);
  ValueId x = l.As(l.In(0), DType::kF32);
  if (l.Has(2)) x = l.Part("Sub", {x, Spread(l, 2, DType::kF32)});
  return l.As(l.Last("Mul", {x, Spread(l, 1, DType::kF32)}), to);
}

ValueId LowerQuantize(Lowering& l) {
  const DType to = l.Has(2) ? l.TypeOf(2) : TypeAttribute(l, "output_dtype", DType::kU8);
  const DType scale = l.TypeOf(1);
  const DType precision =
      TypeAttribute(l, "precision", IsFloat(scale) && BitWidth(scale) > 8 ? scale : DType::kF32);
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

// MatMulInteger and ConvInteger. A result that is only cast to f32 is computed in f32, which is
// exact while its sums stay below 2^24.
ValueId LowerIntegerProduct(Lowering& l) {
  const bool slides = l.node().op == "ConvInteger";
  const DType dtype = l.call().Has(kAsFloats) ? DType::kF32 : DType::kS32;
  const auto centred = [&](size_t input, int64_t axes_after) {
    const ValueId x = l.As(l.In(input), dtype);
    if (!l.Has(2 + input)) return x;
    const ValueId zero = l.As(l.In(2 + input), dtype);
    if (l.RankOf(2 + input) != 1) return l.Part("Sub", {x, zero});
    return l.Part("Sub",
                  {x, l.Part("Unsqueeze", {zero}, {{"axes", NumbersFrom(1, 1 + axes_after)}})});
  };
  std::optional<Tensor> packed;
  if (dtype == DType::kF32) {
    const Dims shape = l.Has(3) ? l.ValueOf(3).layout->map().shape : Dims();
    const absl::StatusOr<Tensor> ones = TensorOf(Dims(ProductOf(shape), 1), shape, DType::kF32);
    if (ones.ok() && shape.size() < 2) packed = AsQuantized(l, 1, *ones, 3, slides ? 0 : -1);
  }
  const ValueId weights =
      packed ? l.Constant(*packed, l.ValueOf(1).name) : centred(1, slides ? l.RankOf(1) - 1 : 0);
  const std::vector<ValueId> inputs = {centred(0, l.RankOf(0) > 1 ? 1 : 0), weights};
  return slides ? LowerConvolution(l, "Conv", inputs) : LowerProduct(l, inputs[0], inputs[1]);
}

ValueId LowerMatMulNBits(Lowering& l) {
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
      Within(Cat("MatMulNBits ", Quoted(l.ValueOf(1).name)), FromPlanes(*format, shape, planes)),
      l.ValueOf(1).name);
  std::vector<ValueId> inputs = {l.As(l.In(0), DType::kF32), weights};
  if (l.Has(5)) inputs.push_back(l.As(l.In(5), DType::kF32));
  return l.As(l.Last("MatMul", inputs, {{"transB", Dims{1}}}), l.TypeOf(0));
}

constexpr LoweringRule kQuantizationRules[] = {
    {"Cast", LowerCast},
    {"CastLike", LowerCast, 2},
    {"DequantizeLinear", LowerDequantize, 2},
    {"QuantizeLinear", LowerQuantize, 2},
    {"com.microsoft.DequantizeLinear", LowerDequantize, 2},
    {"com.microsoft.QuantizeLinear", LowerQuantize, 2},
    {"DynamicQuantizeLinear", LowerDynamicQuantize},
    {"MatMulInteger", LowerIntegerProduct, 2},
    {"ConvInteger", LowerIntegerProduct, 2},
    {"com.microsoft.MatMulNBits", LowerMatMulNBits, 3},
};

}  // namespace

absl::Span<const LoweringRule> QuantizationRules() { return kQuantizationRules; }

}  // namespace tfmt::graph
