// The rules for MatMulInteger and ConvInteger, whose sums are exact.
//
// Sums in f32 are fast, and exact while they stay below 2^24. The weights say how large a sum can
// get. If that is too large, each activation is split into two digits, 16 a + b, which gives two
// products whose sums are 16 times smaller. If even that is too large, the engine adds integers.

#include <cmath>

#include "graph/onnx/lowering.h"
#include "tfmt/element.h"
#include "tfmt/reduce.h"

namespace tfmt::graph {
namespace {

constexpr double kExactInF32 = 0x1p24;
constexpr double kLargestActivation = 255;  // Less its zero point.
constexpr double kDigitBase = 16;

bool IsConvInteger(const Lowering& l) { return l.node().op == "ConvInteger"; }

// The weights as a quantized constant whose scales are 1, if they can be that.
std::optional<Tensor> CentredWeights(const Lowering& l) {
  const Dims shape = l.Has(3) ? l.ValueOf(3).layout->map().shape : Dims();
  const absl::StatusOr<Tensor> ones = TensorOf(Dims(ProductOf(shape), 1), shape, DType::kF32);
  if (!l.IsFixed(1) || !ones.ok() || shape.size() > 1) return std::nullopt;
  return QuantizedWeights(l, *l.ValueOf(1).data, *ones, 3, IsConvInteger(l) ? 0 : -1);
}

// A bound on the sum of the magnitudes of the weights of any one output.
double WeightOfSums(const Lowering& l, const std::optional<Tensor>& weights) {
  if (BitWidth(l.TypeOf(0)) > 8 || BitWidth(l.TypeOf(1)) > 8 || l.ValueOf(1).symbolic ||
      l.RankOf(1) == 0)
    return INFINITY;
  const Dims axes =
      IsConvInteger(l) ? NumbersFrom(1, l.RankOf(1)) : Dims{std::max(l.RankOf(1) - 2, 0)};
  double bound = kLargestActivation;
  for (const int64_t axis : axes) bound *= static_cast<double>(l.ValueOf(1).layout->shape()[axis]);
  if (!weights) return bound;
  absl::StatusOr<Tensor> sums = Sum(Abs(*weights), {std::vector<int>(axes.begin(), axes.end())});
  if (sums.ok()) sums = Max(*sums);
  return sums.ok() ? GetFlat<double>(*sums, 0).value_or(bound) : bound;
}

// Input `input` less its zero point, which may be a list along the axis with `axes_after` after it.
ValueId LessZeroPoint(Lowering& l, size_t input, int64_t axes_after, DType dtype) {
  const ValueId x = l.As(l.In(input), dtype);
  if (!l.Has(2 + input)) return x;
  const ValueId zero = l.As(l.In(2 + input), dtype);
  if (l.RankOf(2 + input) != 1) return l.Part("Sub", {x, zero});
  return l.Part("Sub",
                {x, l.Part("Unsqueeze", {zero}, {{"axes", NumbersFrom(1, 1 + axes_after)}})});
}

ValueId LowerIntegerProduct(Lowering& l) {
  const std::optional<Tensor> packed = CentredWeights(l);
  const double weight = WeightOfSums(l, packed);
  const DType dtype = weight * kDigitBase <= kExactInF32 ? DType::kF32 : DType::kS32;
  const ValueId x = LessZeroPoint(l, 0, l.RankOf(0) > 1 ? 1 : 0, dtype);
  const ValueId weights = packed && dtype == DType::kF32
                              ? l.Constant(*packed, l.ValueOf(1).name)
                              : LessZeroPoint(l, 1, IsConvInteger(l) ? l.RankOf(1) - 1 : 0, dtype);
  const ValueId first =
      IsConvInteger(l) ? LowerConvolution(l, "Conv", {x, weights}) : LowerProduct(l, x, weights);
  const DType result = l.call().Has(kAsFloats) ? DType::kF32 : DType::kS32;
  if (first == kNoValue || dtype == DType::kS32) return first;
  if (weight * kLargestActivation <= kExactInF32) return l.As(first, result);

  // Both digits go through the same node as `x` would, so that they share its weights.
  const Node product = l.graph().nodes()[l.graph().value(first).producer];
  const auto times_weights = [&](ValueId digits) {
    return l.As(l.Part(product.op, {digits, product.inputs[1]}, product.attributes), result);
  };
  const ValueId base = l.Scalar(kDigitBase, dtype);
  const ValueId high = l.Part("Round", {l.Part("Div", {x, base})});
  const ValueId low = l.Part("Sub", {x, l.Part("Mul", {high, base})});
  // The sums are added in f64 or s32, so that no kernel takes this for a sum to continue in f32.
  const DType exact = result == DType::kF32 ? DType::kF64 : result;
  const ValueId upper =
      l.Part("Mul", {l.As(times_weights(high), exact), l.Scalar(kDigitBase, exact)});
  return l.As(l.Part("Add", {upper, l.As(times_weights(low), exact)}), result);
}

constexpr LoweringRule kIntegerRules[] = {
    {"MatMulInteger", LowerIntegerProduct, 2, 4},
    {"ConvInteger", LowerIntegerProduct, 2, 4, kConvAttributes},
};

}  // namespace

absl::Span<const LoweringRule> IntegerRules() { return kIntegerRules; }

}  // namespace tfmt::graph
