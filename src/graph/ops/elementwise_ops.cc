// The elementwise operations, as expressions.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/ops/formulas.h"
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

absl::StatusOr<Layout> InferTest(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(const Layout alike, InferAlike(call));
  return Layout::Create(DType::kBool, alike.shape());
}

absl::StatusOr<Layout> InferWhere(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(const Layout picked, InferAlike({call.attributes, call.inputs.subspan(1)}));
  TFMT_ASSIGN_OR_RETURN(const Dims shape, BroadcastShapes(call.inputs[0].shape(), picked.shape()));
  return Layout::Create(picked.dtype(), shape);
}

absl::Status WriteWhere(const OpCall& call, const Tensor& out, Work& work) {
  return work.Write(Where(call.inputs[0], call.inputs[1], call.inputs[2]), out);
}

Expr Clipped(const OpCall& call, const Expr& x, const Expr& /*unused*/) {
  // The bound of an integer takes its dtype, so that the integer is not rounded to an f64.
  const auto bound = [&](const std::string& key) {
    const Expr given = call.Ints(key).empty() ? Expr(call.Float(key, 0)) : Expr(call.Int(key, 0));
    return IsFloat(DTypeOf(x)) ? Expr(call.Float(key, 0)) : Cast(given, DTypeOf(x));
  };
  const Expr raised = call.Has("min") ? Maximum(x, bound("min")) : x;
  return call.Has("max") ? Minimum(raised, bound("max")) : raised;
}

// x times a gate between 0 and 1. A closed gate gives 0 even for an infinity.
Expr Gated(const Expr& x, const Expr& gate) { return Where(Equal(gate, 0), gate, x * gate); }

absl::StatusOr<Layout> InferGelu(const OpCall& call) {
  const std::string form = call.Text("approximate", "none");
  if (form == "none" || form == "tanh") return InferAlike(call);
  return Invalid("'approximate' must be 'none' or 'tanh', not ", Quoted(form));
}

Expr GeluFormula(const OpCall& call, const Expr& x, const Expr& /*unused*/) {
  if (call.Text("approximate", "none") != "tanh") return Gelu(x);
  return Gated(x, Sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

Expr Divided(const OpCall& /*call*/, const Expr& a, const Expr& b) {
  return IsFloat(DTypeOf(a)) ? a / b : Quotient(a, b);
}

// The result has the sign of `a` with "fmod", and otherwise that of `b`. The engine has no exact
// remainder of floats, so those go through the C library.
absl::Status WriteRemainder(const OpCall& call, const Tensor& out, Work& work) {
  const Expr a = call.inputs[0];
  const Expr b = call.inputs[1];
  Expr rest = a - Quotient(a, b) * b;
  if (IsFloat(out.dtype())) {
    TFMT_ASSIGN_OR_RETURN(const Tensor left, work.Temporary(DType::kF64, out.shape()));
    TFMT_ASSIGN_OR_RETURN(const Tensor right, work.Temporary(DType::kF64, out.shape()));
    TFMT_RETURN_IF_ERROR(work.Write(a, left));
    TFMT_RETURN_IF_ERROR(work.Write(b, right));
    TFMT_RETURN_IF_ERROR(work.Do([=] {
      auto* first = static_cast<double*>(left.data());
      std::transform(first, first + left.layout().element_count(),
                     static_cast<const double*>(right.data()), first,
                     [](double x, double y) { return std::fmod(x, y); });
      return absl::OkStatus();
    }));
    rest = left;
  }
  if (call.Int("fmod", 0) != 0) return work.Write(rest, out);
  const Expr opposed = Minimum(NotEqual(rest, 0), NotEqual(Less(rest, 0), Less(b, 0)));
  return work.Write(Where(opposed, rest + b, rest), out);
}

absl::StatusOr<Layout> InferOfFloats(const OpCall& call) {
  if (IsFloat(call.inputs[0].dtype())) return InferAlike(call);
  return Invalid("its input must be floats, not ", call.inputs[0].dtype());
}

// The engine has no sine or cosine. The C library's are accurate for angles of any size.
template <bool kSine>
absl::Status WriteWave(const OpCall& call, const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const Tensor angles, work.Temporary(DType::kF64, out.shape()));
  TFMT_RETURN_IF_ERROR(work.Write(call.inputs[0], angles));
  TFMT_RETURN_IF_ERROR(work.Do([angles] {
    auto* first = static_cast<double*>(angles.data());
    std::transform(first, first + angles.layout().element_count(), first,
                   [](double x) { return kSine ? std::sin(x) : std::cos(x); });
    return absl::OkStatus();
  }));
  return work.Write(angles, out);
}

Expr Raised(const OpCall& /*call*/, const Expr& a, const Expr& b) {
  const DType dtype = DTypeOf(a);
  if (IsFloat(dtype)) return Power(a, b);
  if (IsFloat(DTypeOf(b))) return Truncated(Power(Cast(a, DType::kF64), b), dtype);
  // No integer dtype holds both s64 and u64.
  return Cast(
      Power(a, BitWidth(dtype) == 64 && !IsSigned(dtype) ? Cast(b, dtype) : Cast(b, DType::kS64)),
      dtype);
}

using Formula = decltype(OpInfo::formula);

constexpr OpInfo Binary(std::string_view name, Formula formula) {
  return {name, OpInfo::Kind::kElementwise, 2, 2, "", InferAlike, nullptr, formula};
}

constexpr OpInfo Unary(std::string_view name, std::string_view attributes, Formula formula) {
  return {name, OpInfo::Kind::kElementwise, 1, 1, attributes, InferAlike, nullptr, formula};
}

constexpr OpInfo Test(std::string_view name, size_t inputs, Formula formula) {
  return {name, OpInfo::Kind::kElementwise, inputs, inputs, "", InferTest, nullptr, formula};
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
    Binary("Div", Divided),
    Binary("Min", OfBoth<Minimum>),
    Binary("Max", OfBoth<Maximum>),
    Binary("PRelu", [](const OpCall&, X x, X slope) { return Where(Less(x, 0), x * slope, x); }),
    {"Pow", OpInfo::Kind::kElementwise, 2, 2, "", InferBroadcast, nullptr, Raised},
    {"Where", OpInfo::Kind::kMovement, 3, 3, "", InferWhere, WriteWhere},
    Test("Equal", 2, OfBoth<Equal>),
    Test("Less", 2, OfBoth<Less>),
    Test("LessOrEqual", 2, OfBoth<LessEqual>),
    Test("Greater", 2, OfBoth<Greater>),
    Test("GreaterOrEqual", 2, OfBoth<GreaterEqual>),
    Test("And", 2, [](const OpCall&, X a, X b) { return Where(a, Cast(b, DType::kBool), false); }),
    Test("Or", 2, [](const OpCall&, X a, X b) { return Where(a, true, Cast(b, DType::kBool)); }),
    Test("Not", 1, [](const OpCall&, X x, X) { return Equal(x, false); }),
    Test("IsNaN", 1, [](const OpCall&, X x, X) { return NotEqual(x, x); }),
    Unary("Abs", "", OfFirst<Abs>),
    Unary("Neg", "", [](const OpCall&, X x, X) { return -x; }),
    Unary("Exp", "", OfFirst<Exp>),
    Unary("Log", "", OfFirst<Log>),
    Unary("Sqrt", "", OfFirst<Sqrt>),
    Unary("Erf", "", OfFirst<Erf>),
    Unary("Round", "", OfFirst<Rounded>),
    Unary("Floor", "", OfFirst<Floor>),
    Unary("Ceil", "", [](const OpCall&, X x, X) { return -Floor(-x); }),
    Unary("Relu", "", OfFirst<Relu>),
    Unary("Sigmoid", "", OfFirst<Sigmoid>),
    Unary("Tanh", "", OfFirst<Tanh>),
    {"Gelu", OpInfo::Kind::kElementwise, 1, 1, "approximate:s", InferGelu, nullptr, GeluFormula},
    Unary("Silu", "", [](const OpCall&, X x, X) { return x * Sigmoid(x); }),
    Unary("Clip", "min:f,max:f", Clipped),
    Unary("Reciprocal", "", [](const OpCall&, X x, X) { return 1 / x; }),
    Unary("Softplus", "", [](const OpCall&, X x, X) { return Relu(x) + LogOnePlus(Exp(-Abs(x))); }),
    Unary("HardSwish", "", [](const OpCall&, X x, X) { return Gated(x, Clip(x / 6 + 0.5, 0, 1)); }),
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
            return Where(Less(x, 0), ExpMinusOne(x) * call.Float("alpha", 1), x);
          }),
    {"Mod", OpInfo::Kind::kMovement, 2, 2, "fmod:n", InferAlike, WriteRemainder},
    {"Sin", OpInfo::Kind::kMovement, 1, 1, "", InferOfFloats, WriteWave<true>},
    {"Cos", OpInfo::Kind::kMovement, 1, 1, "", InferOfFloats, WriteWave<false>},
};

}  // namespace

absl::Span<const OpInfo> ElementwiseOps() { return kElementwiseOps; }

}  // namespace tfmt::graph
