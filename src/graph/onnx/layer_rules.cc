// The rules for ONNX's operations that compute.

#include <cmath>

#include "graph/onnx/lowering.h"
#include "graph/ops/rewriter.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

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

// `value` with its last two axes swapped.
ValueId Swapped(Lowering& l, ValueId value) {
  const Value& own = l.graph().value(value);
  if (own.layout->rank() < 2) return value;
  Dims order = NumbersFrom(0, own.layout->rank());
  std::swap(order.back(), order[order.size() - 2]);
  return l.Named(own.name + ".T", "Transpose", {value}, {{"perm", order}});
}

ValueId LowerMatMul(Lowering& l) { return LowerProduct(l, l.In(0), l.In(1)); }

ValueId LowerGemm(Lowering& l) {
  const DType dtype = l.TypeOf(0);
  const auto scaled = [&](ValueId value, const char* key) {
    const double factor = l.call().Float(key, 1);
    if (factor == 1) return value;
    if (!IsFloat(dtype) && factor != std::floor(factor))
      return l.Refuse("integers times a fraction");
    return l.Part("Mul", {value, l.Scalar(factor, dtype)});
  };
  const ValueId x = l.call().Int("transA", 0) != 0 ? Swapped(l, l.In(0)) : l.In(0);
  const ValueId product =
      scaled(LowerProduct(l, x, l.In(1), l.call().Int("transB", 0) != 0), "alpha");
  if (!l.Has(2) || l.call().Float("beta", 1) == 0) return product;
  return l.Last("Add", {product, scaled(l.In(2), "beta")});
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
  if (!bounds.empty() && l.node().inputs.size() > 1)
    return l.Reject("it has bounds both as inputs and as attributes");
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

// The index of the first largest element, or of the last. A NaN counts as the largest.
ValueId LowerArgMax(Lowering& l) {
  const int axis = l.Checked(l.call().Axis("axis", 0, l.RankOf(0)), 0);
  const Attributes along = {{"axes", Dims{axis}}};
  const auto whole = [&](int64_t number) { return l.Constant(TensorOf(Dims{number}, {})); };
  const ValueId extent = l.Part("Gather", {l.Part("Shape", {l.In(0)}), whole(axis)});
  const ValueId places = l.Part("Unsqueeze", {l.Part("Range", {whole(0), extent, whole(1)})},
                                {{"axes", NumbersFrom(1, l.RankOf(0) - axis)}});
  const ValueId largest = l.Part("Equal", {l.In(0), l.Part("ReduceMax", {l.In(0)}, along)});
  const ValueId wins = l.Part("Or", {largest, l.Part("IsNaN", {l.In(0)})});
  const bool last = l.call().Int("select_last_index", 0) != 0;
  const ValueId index = l.Last(last ? "ReduceMax" : "ReduceMin",
                               {l.Part("Where", {wins, places, last ? whole(0) : extent})}, along);
  return l.call().Int("keepdims", 1) != 0 ? index : l.Last("Squeeze", {index}, along);
}

// The sum of the exponentials is 1 plus a rest. Softplus(Log(rest)) is its logarithm, even where
// the rest is too small to change the 1.
ValueId LogSoftmaxOf(Lowering& l, ValueId given, const Dims& axes) {
  const Attributes along = {{"axes", axes}};
  const ValueId x = l.As(given, WideType(l));
  const ValueId below = l.Part("Sub", {x, l.Part("ReduceMax", {x}, along)});
  const ValueId tops = l.As(l.Part("Equal", {below, l.Scalar(0, WideType(l))}), WideType(l));
  const ValueId others =
      l.Part("ReduceSum", {l.Part("Sub", {l.Part("Exp", {below}), tops})}, along);
  const ValueId ties =
      l.Part("Sub", {l.Part("ReduceSum", {tops}, along), l.Scalar(1, WideType(l))});
  const ValueId logarithm = l.Part("Softplus", {l.Part("Log", {l.Part("Add", {others, ties})})});
  return l.As(l.Last("Sub", {below, logarithm}), l.TypeOf(0));
}

// Before opset 13 these are over all axes from `axis` on.
ValueId LowerSoftmax(Lowering& l) {
  const int rank = l.RankOf(0);
  const int first = l.Checked(l.call().Axis("axis", l.opset() < 13 ? 1 : -1, rank), 0);
  const Dims axes = NumbersFrom(first, l.opset() < 13 ? rank : first + 1);
  if (l.node().op == "LogSoftmax") return LogSoftmaxOf(l, l.In(0), axes);
  const Attributes axis = {{"axis", Dims{first}}};
  if (axes.size() == 1) return l.Last("Softmax", {l.In(0)}, axis);
  return l.Last("Reshape", {l.Part("Softmax", {l.Part("Flatten", {l.In(0)}, axis)}),
                            l.Part("Shape", {l.In(0)})});
}

ValueId LowerChain(Lowering& l) {
  ValueId result = l.In(0);
  for (size_t i = 1; i < l.node().inputs.size(); ++i)
    result = l.Last(l.node().op == "Sum" ? "Add" : l.node().op, {result, l.In(i)});
  return result;
}

constexpr std::string_view kReduceAttributes = "axes:i,keepdims:n,noop_with_empty_axes:n";

constexpr LoweringRule kLayerRules[] = {
    {"Dropout", LowerDropout, 1, 3, "ratio:f,seed:n", "12"},
    {"Conv", LowerConv, 2, 3, kConvAttributes},
    {"ConvTranspose", LowerConv, 2, 3,
     "auto_pad:s,dilations:i,group:n,kernel_shape:i,pads:i,strides:i,output_padding:i,output_shape:"
     "i"},
    {"MaxPool", LowerMaxPool, 1, 1,
     "auto_pad:s,ceil_mode:n,dilations:i,kernel_shape:i,pads:i,storage_order:n,strides:i"},
    {"MatMul", LowerMatMul, 2, 2},
    {"Gemm", LowerGemm, 2, 3, "alpha:f,beta:f,transA:n,transB:n"},
    {"GlobalAveragePool", LowerGlobalPool},
    {"GlobalMaxPool", LowerGlobalPool},
    {"ReduceMean", LowerReduction, 1, 2, kReduceAttributes, "1"},
    {"ReduceSum", LowerReduction, 1, 2, kReduceAttributes, "1"},
    {"ReduceMax", LowerReduction, 1, 2, kReduceAttributes, "1"},
    {"ReduceMin", LowerReduction, 1, 2, kReduceAttributes, "1"},
    {"ReduceL2", LowerReduction, 1, 2, kReduceAttributes, "1"},
    {"CumSum", LowerCumSum, 2, 2, "exclusive:n,reverse:n", "1"},
    {"Clip", LowerClip, 1, 3, "min:f,max:f"},
    {"Softmax", LowerSoftmax, 1, 1, "axis:n"},
    {"LogSoftmax", LowerSoftmax, 1, 1, "axis:n"},
    {"ArgMax", LowerArgMax, 1, 1, "axis:n,keepdims:n,select_last_index:n"},
    {"Sum", LowerChain, 1, OpInfo::kAny},
    {"Min", LowerChain, 1, OpInfo::kAny},
    {"Max", LowerChain, 1, OpInfo::kAny},
};

}  // namespace

absl::Span<const LoweringRule> LayerRules() { return kLayerRules; }

ValueId LowerProduct(Lowering& l, ValueId x, ValueId weights, bool transposes) {
  if (weights == kNoValue) return weights;
  const Value own = l.graph().value(weights);
  if (!IsConstant(own) || !own.quantized || own.layout->rank() != 2)
    return l.Last("MatMul", {x, transposes ? Swapped(l, weights) : weights});
  if (!transposes) weights = l.Constant(Permute(*own.data, {1, 0}), own.name + ".T");
  return l.Last("MatMul", {x, weights}, {{"transB", Dims{1}}});
}

ValueId LowerConvolution(Lowering& l, std::string_view op, std::vector<ValueId> inputs) {
  const Dims weights = l.ValueOf(1).layout->map().shape;
  const Dims kernel(weights.begin() + std::min<size_t>(2, weights.size()), weights.end());
  if (l.call().Ints("kernel_shape", kernel) != kernel)
    return l.Reject(Cat("its kernel_shape ", l.call().Ints("kernel_shape"),
                        " does not fit weights of shape ", weights));
  if (const int64_t groups = l.call().Int("group", 1); groups != 1 && l.RankOf(1) > 0) {
    Dims shape = weights;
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
