// The elementwise operations, as expressions.

#include <cmath>
#include <numbers>

#include "graph/ops/ops.h"

namespace tfmt::graph {
namespace {

absl::StatusOr<Layout> InferBroadcast(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(const Dims shape,
                        BroadcastShapes(call.inputs.front().shape(), call.inputs.back().shape()));
  return Layout::Create(call.inputs[0].dtype(), shape);
}

absl::StatusOr<Layout> InferAlike(const OpCall& call) {
  if (call.inputs.front().dtype() == call.inputs.back().dtype()) return InferBroadcast(call);
  return Invalid("its inputs are ", call.inputs.front().dtype(), " and ",
                 call.inputs.back().dtype());
}

absl::StatusOr<Layout> InferCast(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(call.Text("to", "")));
  return Layout::Create(dtype, call.inputs[0].shape());
}

// ONNX's integers round toward zero, and tfmt's casts to the nearest.
Expr Truncated(const Expr& x, DType dtype) {
  Expr nearest = Cast(x, dtype);
  if (IsFloat(dtype) || dtype == DType::kBool || !IsFloat(x.dtype().value_or(dtype)))
    return nearest;
  return Where(Greater(Abs(Cast(nearest, DType::kF64)), Abs(x)),
               Where(Greater(x, 0), nearest - 1, nearest + 1), nearest);
}

Expr AsTypeOf(const Expr& model, const Expr& x) {
  const DType dtype = model.dtype().value_or(DType::kF32);
  return IsFloat(dtype) ? x : Truncated(x, dtype);
}

Expr Clipped(const OpCall& call, const Expr& x, const Expr& /*unused*/) {
  const Expr raised = call.Has("min") ? Maximum(x, call.Float("min", 0)) : x;
  return call.Has("max") ? Minimum(raised, call.Float("max", 0)) : raised;
}

Expr GeluFormula(const OpCall& call, const Expr& x, const Expr& /*unused*/) {
  if (call.Text("approximate", "none") != "tanh") return Gelu(x);
  return x * Sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}

using Formula = decltype(OpInfo::formula);

constexpr OpInfo Binary(std::string_view name, Formula formula) {
  return {name, OpInfo::Kind::kElementwise, 2, 2, "", InferAlike, nullptr, formula};
}

constexpr OpInfo Unary(std::string_view name, std::string_view attributes, Formula formula) {
  return {name, OpInfo::Kind::kElementwise, 1, 1, attributes, InferAlike, nullptr, formula};
}

template <Expr (*kFunction)(const Expr&, const Expr&)>
Expr OfBoth(const OpCall& /*call*/, const Expr& a, const Expr& b) {
  return kFunction(a, b);
}

template <Expr (*kFunction)(const Expr&)>
Expr OfFirst(const OpCall& /*call*/, const Expr& x, const Expr& /*unused*/) {
  return kFunction(x);
}

using X = const Expr&;

constexpr OpInfo kElementwiseOps[] = {
    Binary("Add", [](const OpCall&, X a, X b) { return a + b; }),
    Binary("Sub", [](const OpCall&, X a, X b) { return a - b; }),
    Binary("Mul", [](const OpCall&, X a, X b) { return a * b; }),
    Binary("Div", [](const OpCall&, X a, X b) { return AsTypeOf(a, a / b); }),
    Binary("Min", OfBoth<Minimum>),
    Binary("Max", OfBoth<Maximum>),
    Binary("PRelu", [](const OpCall&, X x, X slope) { return Where(Less(x, 0), x * slope, x); }),
    {"Pow", OpInfo::Kind::kElementwise, 2, 2, "", InferBroadcast, nullptr,
     [](const OpCall&, X a, X b) { return AsTypeOf(a, Power(a, b)); }},
    {"Cast", OpInfo::Kind::kElementwise, 1, 1, "to:s", InferCast, nullptr,
     [](const OpCall& call, X x, X) { return Truncated(x, *ParseDType(call.Text("to", ""))); }},
    Unary("Abs", "", OfFirst<Abs>),
    Unary("Neg", "", [](const OpCall&, X x, X) { return -x; }),
    Unary("Exp", "", OfFirst<Exp>),
    Unary("Log", "", OfFirst<Log>),
    Unary("Sqrt", "", OfFirst<Sqrt>),
    Unary("Relu", "", OfFirst<Relu>),
    Unary("Sigmoid", "", OfFirst<Sigmoid>),
    Unary("Tanh", "", OfFirst<Tanh>),
    Unary("Gelu", "approximate:s", GeluFormula),
    Unary("Clip", "min:f,max:f", Clipped),
    Unary("Reciprocal", "", [](const OpCall&, X x, X) { return 1 / x; }),
    Unary("Softplus", "", [](const OpCall&, X x, X) { return Relu(x) + Log(1 + Exp(-Abs(x))); }),
    Unary("HardSwish", "", [](const OpCall&, X x, X) { return x * Clip(x / 6 + 0.5, 0, 1); }),
    Unary("HardSigmoid", "alpha:f,beta:f",
          [](const OpCall& call, X x, X) {
            return Clip(x * call.Float("alpha", 0.2) + call.Float("beta", 0.5), 0, 1);
          }),
    Unary("LeakyRelu", "alpha:f",
          [](const OpCall& call, X x, X) {
            return Where(Less(x, 0), x * call.Float("alpha", 0.01), x);
          }),
    Unary("Elu", "alpha:f",
          [](const OpCall& call, X x, X) {
            return Where(Less(x, 0), (Exp(x) - 1) * call.Float("alpha", 1), x);
          }),
};

}  // namespace

absl::Span<const OpInfo> ElementwiseOps() { return kElementwiseOps; }

}  // namespace tfmt::graph
