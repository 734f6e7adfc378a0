// The rules for ONNX's normalizations.

#include "graph/onnx/lowering.h"

namespace tfmt::graph {
namespace {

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
    if (l.call().Int("stash_type", 1) != 1) return l.Refuse("statistics that are not f32");
    const int axis = l.Checked(l.call().Axis("axis", -1, l.RankOf(0)), 0);
    const Moments moments = MomentsOf(l, l.In(0), NumbersFrom(axis, l.RankOf(0)));
    const ValueId inverse = l.Part("Reciprocal", {Deviation(l, moments.variance, WideType(l))});
    l.Set(1, l.As(moments.mean, DType::kF32));
    if (l.Wants(2)) l.Set(2, l.As(inverse, DType::kF32));
  }
  return LowerDirectly(l);
}

constexpr LoweringRule kNormalizationRules[] = {
    {"BatchNormalization", LowerBatchNorm, 5, 5, "epsilon:f,momentum:f,spatial:n,training_mode:n"},
    {"InstanceNormalization", LowerInstanceNorm, 3, 3, "epsilon:f"},
    {"GroupNormalization", LowerGroupNorm, 3, 3, "epsilon:f,num_groups:n,stash_type:n"},
    {"LayerNormalization", LowerLayerNorm, 2, 3, "axis:n,epsilon:f,stash_type:n"},
};

}  // namespace

absl::Span<const LoweringRule> NormalizationRules() { return kNormalizationRules; }

}  // namespace tfmt::graph
