// Building expressions: their shapes, dtypes and errors.

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "base/status.h"
#include "cpu/kernels/one_element.h"
#include "layout/map_checks.h"
#include "program/expr_node.h"
#include "program/promotion.h"

namespace tfmt {
namespace {

constexpr int kMaxDepth = 1000;

// How an operation's dtype follows from its promoted arguments'.
enum class Typing {
  kSame,
  kNotBool,   // The same, but NumPy refuses bool.
  kPower,     // bool becomes s8.
  kFloat,     // Integers become the narrowest float that holds them.
  kQuotient,  // Integers become f64.
  kCompare,
};

const ExprNode& NodeOf(const Expr& expression) { return ExprNode::Of(expression); }
bool IsNumber(const Expr& x) { return NodeOf(x).kind == ExprNode::Kind::kNumber; }

// -1, 0 or 1 as the integer `number` is below, in or above the range of `dtype`.
int PlaceInRange(const ExprNode& number, DType dtype) {
  if (IsFloat(dtype) || IsFloat(number.dtype)) return 0;
  const auto value = static_cast<int64_t>(number.number);
  if (number.dtype == DType::kS64 && value < 0) return value < RangeOf(dtype).lowest ? -1 : 0;
  return number.number > RangeOf(dtype).highest ? 1 : 0;
}

DType PromoteAll(absl::Span<const Expr> arguments) {
  std::optional<DType> dtype;
  for (const Expr& x : arguments) {
    if (!IsNumber(x)) dtype = Promote(dtype.value_or(NodeOf(x).dtype), NodeOf(x).dtype);
  }
  for (const Expr& x : arguments) {
    if (IsNumber(x)) dtype = PromoteWithNumber(dtype.value_or(DType::kBool), NodeOf(x).dtype);
  }
  return *dtype;
}

absl::Status InferShape(ExprNode& node) {
  for (const Expr& argument : node.arguments) {
    const ExprNode& child = NodeOf(argument);
    TFMT_RETURN_IF_ERROR(child.status);
    node.depth = std::max(node.depth, child.depth + 1);
    Dims shape = node.shape;
    if (shape.size() < child.shape.size()) {
      shape.insert(shape.begin(), child.shape.size() - shape.size(), 1);
    }
    auto extent = shape.rbegin();
    for (auto other = child.shape.rbegin(); other != child.shape.rend(); ++other, ++extent) {
      if (*extent == 1) *extent = *other;
      if (*other == 1 || *other == *extent) continue;
      return Invalid(node.name, ": shapes ", node.shape, " and ", child.shape, " do not broadcast");
    }
    node.shape = std::move(shape);
  }
  if (node.depth > kMaxDepth) {
    return Invalid("an expression may be ", kMaxDepth, " operations deep; evaluate it in parts");
  }
  return Within(node.name, CheckShape(node.shape));
}

absl::Status InferDType(ExprNode& node, Typing typing) {
  const auto values = absl::MakeConstSpan(node.arguments).subspan(node.op == Op::kWhere ? 1 : 0);
  DType dtype = PromoteAll(values);
  if (typing == Typing::kNotBool && dtype == DType::kBool) {
    return absl::UnimplementedError(
        Cat(node.name, " is not defined for bool; cast to an integer dtype first"));
  }
  if (typing == Typing::kPower && dtype == DType::kBool) dtype = DType::kS8;
  if (typing == Typing::kFloat) dtype = FloatFor(dtype);
  if (typing == Typing::kQuotient && !IsFloat(dtype)) dtype = DType::kF64;
  for (const Expr& x : values) {
    const int place = IsNumber(x) ? PlaceInRange(NodeOf(x), dtype) : 0;
    // A bound that nothing can pass is harmless.
    if (place == 0 || node.op == (place > 0 ? Op::kMinimum : Op::kMaximum)) continue;
    const uint64_t bits = NodeOf(x).number;
    return absl::OutOfRangeError(Cat(node.name, ": the number ",
                                     place > 0 ? Cat(bits) : Cat(static_cast<int64_t>(bits)),
                                     " does not fit ", dtype, "; cast the tensor first"));
  }
  node.operand_dtype = dtype;
  node.dtype = typing == Typing::kCompare ? DType::kBool : dtype;
  return absl::OkStatus();
}

// Operations that compare or pick values see a number as an element of `dtype` would hold it. One
// outside the dtype's range stays as it is, since saturating would make it equal to an element.
Expr AsElement(const Expr& x, DType dtype) {
  if (!IsNumber(x) || NumberType(dtype) == dtype) return x;
  double value = 0;
  CastElement(&NodeOf(x).number, NodeOf(x).dtype, &value, DType::kF64);
  if (!(value >= ValuesIn(dtype).lowest && value <= ValuesIn(dtype).highest)) return x;
  uint64_t element = 0;
  CastElement(&value, DType::kF64, &element, dtype);
  CastElement(&element, dtype, &value, DType::kF64);
  return value;
}

Expr Finish(std::shared_ptr<ExprNode> node) {
  if (!node->status.ok()) node->arguments.clear();
  return ExprNode::Wrap(std::move(node));
}

Expr Apply(Op op, std::string_view name, Typing typing, std::initializer_list<Expr> arguments) {
  auto node = std::make_shared<ExprNode>();
  node->op = op;
  node->name = name;
  node->arguments = arguments;
  node->status = InferShape(*node);
  if (node->status.ok()) node->status = InferDType(*node, typing);
  if (node->status.ok() && (typing == Typing::kCompare || op == Op::kMinimum ||
                            op == Op::kMaximum || op == Op::kWhere)) {
    for (Expr& argument : node->arguments) argument = AsElement(argument, node->operand_dtype);
  }
  return Finish(std::move(node));
}

// Integers compare exactly, even where no dtype holds both.
Expr Compare(Op op, std::string_view name, const Expr& a, const Expr& b) {
  const auto widened = [&](const Expr& x, const Expr& other) {
    const bool outside = IsNumber(x) && PlaceInRange(NodeOf(x), PromoteAll({x, other})) != 0;
    return outside ? Cast(x, NodeOf(x).dtype) : x;
  };
  const Expr left = widened(a, b);
  const Expr right = widened(b, a);
  const bool integers = !IsFloat(NodeOf(left).dtype) && !IsFloat(NodeOf(right).dtype);
  if (!integers || !IsFloat(PromoteAll({left, right}))) {
    return Apply(op, name, Typing::kCompare, {left, right});
  }
  const auto both_as = [&](DType dtype) {
    return Apply(op, name, Typing::kCompare, {Cast(left, dtype), Cast(right, dtype)});
  };
  // These casts saturate, but keep the order: s64 if one side is negative, and u64 if neither is.
  return Where(Less(Minimum(Cast(left, DType::kS64), Cast(right, DType::kS64)), 0),
               both_as(DType::kS64), both_as(DType::kU64));
}

void CollectTensors(const ExprNode& node, std::unordered_set<const ExprNode*>& seen,
                    std::vector<const ExprNode*>& tensors) {
  if (node.kind == ExprNode::Kind::kTensor) {
    // The first few are searched, which spares small expressions the set's allocations.
    constexpr int64_t kFew = 8;
    const auto few_end = tensors.begin() + std::min(std::ssize(tensors), kFew);
    if (std::find(tensors.begin(), few_end, &node) != few_end) return;
    if (std::ssize(tensors) < kFew || seen.insert(&node).second) tensors.push_back(&node);
  } else if (node.depth <= 2 || seen.insert(&node).second) {
    for (const Expr& argument : node.arguments) CollectTensors(NodeOf(argument), seen, tensors);
  }
}

}  // namespace

std::vector<const ExprNode*> TensorNodes(const Expr& expression) {
  std::unordered_set<const ExprNode*> seen;
  std::vector<const ExprNode*> tensors;
  tensors.reserve(4);
  CollectTensors(NodeOf(expression), seen, tensors);
  return tensors;
}

Expr::Expr(const Tensor& tensor) {
  auto node = std::make_shared<ExprNode>();
  node->kind = ExprNode::Kind::kTensor;
  node->dtype = ValueType(tensor);
  node->shape = tensor.layout().map().shape;
  node->tensor = std::make_unique<Tensor>(tensor);
  node_ = std::move(node);
}

Expr::Expr(double number) : Expr(DType::kF64, std::bit_cast<uint64_t>(number)) {}

Expr::Expr(DType dtype, uint64_t bits) {
  auto node = std::make_shared<ExprNode>();
  node->kind = ExprNode::Kind::kNumber;
  node->dtype = dtype;
  node->number = bits;
  node_ = std::move(node);
}

absl::StatusOr<DType> Expr::dtype() const {
  TFMT_RETURN_IF_ERROR(node_->status);
  return node_->dtype;
}

std::vector<Tensor> Expr::tensors() const {
  std::vector<Tensor> all;
  for (const ExprNode* node : TensorNodes(*this)) all.push_back(*node->tensor);
  return all;
}

Expr Cast(const Expr& x, DType dtype) {
  auto node = std::make_shared<ExprNode>();
  node->kind = ExprNode::Kind::kCast;
  node->name = "Cast";
  node->dtype = dtype;
  node->arguments = {x};
  node->status = InferShape(*node);
  node->status.Update(CheckDType(dtype));
  return Finish(std::move(node));
}

Expr operator+(const Expr& a, const Expr& b) {
  return Apply(Op::kAdd, "add", Typing::kSame, {a, b});
}
Expr operator-(const Expr& a, const Expr& b) {
  return Apply(Op::kSubtract, "subtract", Typing::kNotBool, {a, b});
}
Expr operator*(const Expr& a, const Expr& b) {
  return Apply(Op::kMultiply, "multiply", Typing::kSame, {a, b});
}
Expr operator/(const Expr& a, const Expr& b) {
  return Apply(Op::kDivide, "divide", Typing::kQuotient, {a, b});
}
Expr operator-(const Expr& x) { return Apply(Op::kNegate, "negate", Typing::kNotBool, {x}); }
Expr Power(const Expr& base, const Expr& exponent) {
  return Apply(Op::kPow, "Power", Typing::kPower, {base, exponent});
}
Expr Axpby(const Expr& alpha, const Expr& x, const Expr& beta, const Expr& y) {
  return alpha * x + beta * y;
}

Expr Minimum(const Expr& a, const Expr& b) {
  return Apply(Op::kMinimum, "Minimum", Typing::kSame, {a, b});
}
Expr Maximum(const Expr& a, const Expr& b) {
  return Apply(Op::kMaximum, "Maximum", Typing::kSame, {a, b});
}
Expr Clip(const Expr& x, const Expr& low, const Expr& high) {
  return Minimum(Maximum(x, low), high);
}

Expr Equal(const Expr& a, const Expr& b) { return Compare(Op::kEqual, "Equal", a, b); }
Expr NotEqual(const Expr& a, const Expr& b) { return Compare(Op::kNotEqual, "NotEqual", a, b); }
Expr Less(const Expr& a, const Expr& b) { return Compare(Op::kLess, "Less", a, b); }
Expr LessEqual(const Expr& a, const Expr& b) { return Compare(Op::kLessEqual, "LessEqual", a, b); }
Expr Greater(const Expr& a, const Expr& b) { return Compare(Op::kGreater, "Greater", a, b); }
Expr GreaterEqual(const Expr& a, const Expr& b) {
  return Compare(Op::kGreaterEqual, "GreaterEqual", a, b);
}

Expr Where(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return Apply(Op::kWhere, "Where", Typing::kSame,
               {Cast(condition, DType::kBool), if_true, if_false});
}

Expr Abs(const Expr& x) { return Apply(Op::kAbs, "Abs", Typing::kSame, {x}); }
Expr Relu(const Expr& x) { return Apply(Op::kMaximum, "Relu", Typing::kSame, {x, false}); }
Expr Sqrt(const Expr& x) { return Apply(Op::kSqrt, "Sqrt", Typing::kFloat, {x}); }
Expr Exp(const Expr& x) { return Apply(Op::kExp, "Exp", Typing::kFloat, {x}); }
Expr Log(const Expr& x) { return Apply(Op::kLog, "Log", Typing::kFloat, {x}); }
Expr Sigmoid(const Expr& x) { return Apply(Op::kSigmoid, "Sigmoid", Typing::kFloat, {x}); }
Expr Tanh(const Expr& x) { return Apply(Op::kTanh, "Tanh", Typing::kFloat, {x}); }
Expr Gelu(const Expr& x) { return Apply(Op::kGelu, "Gelu", Typing::kFloat, {x}); }

}  // namespace tfmt
