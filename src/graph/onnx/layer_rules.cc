// The rules for ONNX's operations that compute.

#include <cmath>

#include "graph/onnx/lowering.h"

namespace tfmt::graph {
namespace {

// Statistics of a narrow float are kept in f32.
DType WideType(const Lowering& l) { return l.TypeOf(0) == DType::kF64 ? DType::kF64 : DType::kF32; }

ValueId LowerDropout(Lowering& l) {
  const bool trains = l.Has(2) && l.Number(2) != 0;
  if (trains && (!l.Has(1) || l.Number(1) != 0)) return l.Refuse("training mode");
  if (l.Wants(1)) {
    const ValueId kept = l.Scalar(1, l.opset() < 10 ? l.TypeOf(0) : DType::kBool);
    l.Set(1, l.Last("Expand", {kept, l.Part("Shape", {l.In(0)})}, {}, 1));
  }
  return l.In(0);
}

ValueId LowerConv(Lowering& l) { return LowerConvolution(l, l.node().op, l.node().inputs); }

ValueId LowerMaxPool(Lowering& l) {
  if (l.Wants(1)) l.Set(1, l.Last("MaxPoolIndices", {l.In(0)}, l.Kept("MaxPoolIndices"), 1));
  return LowerDirectly(l);
}

ValueId LowerGemm(Lowering& l) {
  const auto matrix = [&](size_t input, const char* key) {
    if (l.call().Int(key, 0) == 0 || l.RankOf(input) < 2) return l.In(input);
    Dims order = NumbersFrom(0, l.RankOf(input));
    std::swap(order.back(), order[order.size() - 2]);
    return l.Named(l.ValueOf(input).name + ".T", "Transpose", {l.In(input)}, {{"perm", order}});
  };
  const DType dtype = l.TypeOf(0);
  const auto scaled = [&](ValueId value, const char* key) {
    const double factor = l.call().Float(key, 1);
    if (factor == 1) return value;
    if (!IsFloat(dtype) && factor != std::floor(factor))
      return l.Refuse("integers times a fraction");
    return l.Part("Mul", {value, l.Scalar(factor, dtype)});
  };
  const ValueId product =
      scaled(l.Part("MatMul", {matrix(0, "transA"), matrix(1, "transB")}), "alpha");
  if (!l.Has(2) || l.call().Float("beta", 1) == 0) return product;
  return l.Last("Add", {product, scaled(l.In(2), "beta")});
}

// `value` has `rank` axes, of which the first counts channels. This lines that up with axis 1 of
// the node's first input.
ValueId PerChannel(Lowering& l, ValueId value, int rank = 1) {
  return l.Part("Unsqueeze", {l.As(value, WideType(l))},
                {{"axes", NumbersFrom(rank, l.RankOf(0) - 1)}});
}

struct Moments {
  ValueId mean;
  ValueId centred;
  ValueId variance;
};

Moments MomentsOf(Lowering& l, ValueId x, const Dims& axes) {
  const ValueId wide = l.As(x, WideType(l));
  const ValueId mean = l.Part("ReduceMean", {wide}, {{"axes", axes}});
  const ValueId centred = l.Part("Sub", {wide, mean});
  return {mean, centred,
          l.Part("ReduceMean", {l.Part("Mul", {centred, centred})}, {{"axes", axes}})};
}

ValueId Deviation(Lowering& l, ValueId variance, DType dtype) {
  const ValueId epsilon = l.Scalar(l.call().Float("epsilon", 1e-5), dtype);
  return l.Part("Sqrt", {l.Part("Add", {l.As(variance, dtype), epsilon})});
}

ValueId ScaledAndShifted(Lowering& l, ValueId x, ValueId scale, ValueId shift) {
  return l.As(l.Last("Add", {l.Part("Mul", {x, scale}), shift}), l.TypeOf(0));
}

ValueId LowerTrainingBatchNorm(Lowering& l) {
  Dims axes = NumbersFrom(2, l.RankOf(0));
  axes.push_back(0);
  const Moments moments = MomentsOf(l, l.In(0), axes);
  const double momentum = l.call().Float("momentum", 0.9);
  const DType wide = WideType(l);
  for (size_t i = 1; i < 3 && l.Wants(i); ++i) {
    const ValueId now =
        l.Part("Squeeze", {i == 1 ? moments.mean : moments.variance}, {{"axes", axes}});
    const ValueId old = l.Part("Mul", {l.As(l.In(2 + i), wide), l.Scalar(momentum, wide)});
    const ValueId both = l.Part("Add", {old, l.Part("Mul", {now, l.Scalar(1 - momentum, wide)})});
    l.Set(i, l.As(both, l.TypeOf(2 + i)));
  }
  const ValueId scale =
      l.Part("Div", {PerChannel(l, l.In(1)), Deviation(l, moments.variance, wide)});
  return ScaledAndShifted(l, moments.centred, scale, PerChannel(l, l.In(2)));
}

// The mean is subtracted first, since folding it into the shift would lose a small difference from
// a large mean. FoldBatchNorm does fold it after a convolution, which has that error anyway.
ValueId LowerBatchNorm(Lowering& l) {
  if (l.call().Int("training_mode", 0) != 0) return LowerTrainingBatchNorm(l);
  const ValueId scale =
      l.Part("Div", {l.As(l.In(1), DType::kF64), Deviation(l, l.In(4), DType::kF64)});
  const int rank = l.RankOf(1);
  const ValueId centred = l.Part("Sub", {l.As(l.In(0), WideType(l)), PerChannel(l, l.In(3), rank)});
  return ScaledAndShifted(l, centred, PerChannel(l, scale, rank), PerChannel(l, l.In(2), rank));
}

ValueId LowerInstanceNorm(Lowering& l) {
  const Moments moments = MomentsOf(l, l.In(0), NumbersFrom(2, l.RankOf(0)));
  const ValueId scale =
      l.Part("Div", {PerChannel(l, l.In(1)), Deviation(l, moments.variance, WideType(l))});
  return ScaledAndShifted(l, moments.centred, scale, PerChannel(l, l.In(2)));
}

// Before opset 21 it has a scale and a shift for each group, and since then for each channel.
ValueId LowerGroupNorm(Lowering& l) {
  const ValueId groups =
      l.Part("Reshape", {l.In(0), l.List({0, l.call().Int("num_groups", 1), -1})});
  const Moments moments = MomentsOf(l, groups, {2});
  const ValueId normal =
      l.Part("Div", {moments.centred, Deviation(l, moments.variance, WideType(l))});
  const ValueId shape = l.Part("Shape", {l.In(0)});
  if (l.opset() >= 21) {
    return ScaledAndShifted(l, l.Part("Reshape", {normal, shape}), PerChannel(l, l.In(1)),
                            PerChannel(l, l.In(2)));
  }
  const auto per_group = [&](size_t input) {
    return l.Part("Unsqueeze", {l.As(l.In(input), WideType(l))}, {{"axes", Dims{1}}});
  };
  return l.Last("Reshape", {ScaledAndShifted(l, normal, per_group(1), per_group(2)), shape});
}

ValueId LowerLayerNorm(Lowering& l) {
  if (l.Wants(1)) {
    const int axis = l.Checked(l.call().Axis("axis", -1, l.RankOf(0)), 0);
    const Moments moments = MomentsOf(l, l.In(0), NumbersFrom(axis, l.RankOf(0)));
    const ValueId inverse = l.Part("Reciprocal", {Deviation(l, moments.variance, WideType(l))});
    l.Set(1, l.As(moments.mean, DType::kF32));
    if (l.Wants(2)) l.Set(2, l.As(inverse, DType::kF32));
  }
  return LowerDirectly(l);
}

ValueId LowerGlobalPool(Lowering& l) {
  return l.Last(l.node().op == "GlobalMaxPool" ? "ReduceMax" : "ReduceMean", {l.In(0)},
                {{"axes", NumbersFrom(2, l.RankOf(0))}});
}

ValueId LowerReduction(Lowering& l) {
  Dims axes = l.Ints(1, "axes");
  if (axes.empty() && l.call().Int("noop_with_empty_axes", 0) == 0)
    axes = NumbersFrom(0, l.RankOf(0));
  const Attributes named = {{"axes", axes}};
  const bool keeps = l.call().Int("keepdims", 1) != 0;
  ValueId reduced = kNoValue;
  if (l.node().op == "ReduceL2") {
    const ValueId x = l.As(l.In(0), DType::kF64);
    const ValueId length = l.Part("Sqrt", {l.Part("ReduceSum", {l.Part("Mul", {x, x})}, named)});
    reduced = l.Last("Cast", {length}, {{"to", Cat(l.TypeOf(0))}});
  } else {
    reduced = keeps ? l.Last(l.node().op, {l.In(0)}, named) : l.Part(l.node().op, {l.In(0)}, named);
  }
  return keeps ? reduced : l.Last("Squeeze", {reduced}, named);
}

ValueId LowerCumSum(Lowering& l) {
  Attributes attributes = l.Kept("CumSum");
  attributes["axis"] = l.Ints(1, "axis");
  return l.Last("CumSum", {l.In(0)}, attributes);
}

ValueId LowerClip(Lowering& l) {
  Attributes bounds = l.Kept("Clip");
  for (const size_t input : {1, 2}) {
    if (!l.Has(input)) continue;
    // An attribute would round a large integer.
    if (!l.IsFixed(input) || (!IsFloat(l.TypeOf(0)) && std::abs(l.Number(input)) >= 0x1p53)) {
      const ValueId raised = l.Has(1) ? l.Part("Max", {l.In(0), l.In(1)}) : l.In(0);
      return l.Has(2) ? l.Last("Min", {raised, l.In(2)}) : raised;
    }
    bounds[input == 1 ? "min" : "max"] = std::vector{l.Number(input)};
  }
  return l.Last("Clip", {l.In(0)}, bounds);
}

// Before opset 13 it is over all axes from `axis` on.
ValueId LowerSoftmax(Lowering& l) {
  const int rank = l.RankOf(0);
  const Attributes axis = {
      {"axis", Dims{l.Checked(l.call().Axis("axis", l.opset() < 13 ? 1 : -1, rank), 0)}}};
  if (l.opset() >= 13 || OpCall{axis}.Int("axis", 0) == rank - 1)
    return l.Last("Softmax", {l.In(0)}, axis);
  return l.Last("Reshape", {l.Part("Softmax", {l.Part("Flatten", {l.In(0)}, axis)}),
                            l.Part("Shape", {l.In(0)})});
}

ValueId LowerChain(Lowering& l) {
  ValueId result = l.In(0);
  for (size_t i = 1; i < l.node().inputs.size(); ++i)
    result = l.Last(l.node().op == "Sum" ? "Add" : l.node().op, {result, l.In(i)});
  return result;
}

constexpr LoweringRule kLayerRules[] = {
    {"Dropout", LowerDropout, 1, "12"},
    {"Conv", LowerConv, 2},
    {"ConvTranspose", LowerConv, 2},
    {"MaxPool", LowerMaxPool},
    {"Gemm", LowerGemm, 2},
    {"BatchNormalization", LowerBatchNorm, 5},
    {"InstanceNormalization", LowerInstanceNorm, 3},
    {"GroupNormalization", LowerGroupNorm, 3},
    {"LayerNormalization", LowerLayerNorm, 2},
    {"GlobalAveragePool", LowerGlobalPool},
    {"GlobalMaxPool", LowerGlobalPool},
    {"ReduceMean", LowerReduction, 1, "1"},
    {"ReduceSum", LowerReduction, 1, "1"},
    {"ReduceMax", LowerReduction, 1, "1"},
    {"ReduceMin", LowerReduction, 1, "1"},
    {"ReduceL2", LowerReduction, 1, "1"},
    {"CumSum", LowerCumSum, 2, "1"},
    {"Clip", LowerClip},
    {"Softmax", LowerSoftmax},
    {"Sum", LowerChain},
    {"Min", LowerChain},
    {"Max", LowerChain},
};

}  // namespace

absl::Span<const LoweringRule> LayerRules() { return kLayerRules; }

ValueId LowerConvolution(Lowering& l, std::string_view op, std::vector<ValueId> inputs) {
  if (const int64_t groups = l.call().Int("group", 1); groups != 1 && l.RankOf(1) > 0) {
    Dims shape = l.ValueOf(1).layout->map().shape;
    shape[0] = -1;
    shape.insert(shape.begin(), groups);
    inputs[1] = l.Named(l.ValueOf(1).name + ".grouped", "Reshape", {inputs[1], l.List(shape)});
  }
  Attributes attributes = l.Kept(op);
  // Some exporters give the batch and the channels too.
  if (const Dims wanted = l.call().Ints("output_shape");
      attributes.contains("output_shape") && l.RankOf(0) > 2 && std::ssize(wanted) == l.RankOf(0)) {
    attributes["output_shape"] = Dims(wanted.begin() + 2, wanted.end());
  }
  return l.Last(op, std::move(inputs), attributes);
}

}  // namespace tfmt::graph
