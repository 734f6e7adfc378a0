#include "compute/compile.h"

#include <algorithm>
#include <map>

#include "compute/promotion.h"
#include "core/map_edit.h"
#include "core/quantization.h"
#include "core/status.h"

namespace tfmt {
namespace {

using Value = ProgramBuilder::Value;
using Kind = ExprNode::Kind;

// A float narrower than f32 stays f32 from one operation to the next, so it is rounded only once.
class Compiler {
 public:
  Program Run(const ExprNode& root, absl::Span<const ExprNode* const> tensors, const Tensor& out) {
    for (const ExprNode* node : tensors) values_.emplace(node, Read(*node->tensor));
    Value result = Quantize(Result(root, ValueType(out)), out);
    if (root.kind != Kind::kTensor && !builder_.IsComputed(result)) result = Copy(result);
    return std::move(builder_).Finish(result);
  }

 private:
  Value Step(Op op, std::string_view name, absl::Span<const Value> in) {
    return builder_.Apply(MathKernel(op, in.back().dtype), name, in, in.back().dtype);
  }

  Value Copy(Value value) {
    const int bits = BitWidth(value.dtype);
    const DType same_size = bits == 64   ? DType::kU64
                            : bits == 32 ? DType::kU32
                            : bits == 16 ? DType::kU16
                                         : DType::kU8;
    return builder_.Apply(MathKernel(Op::kCopy, same_size), "copy", {value}, value.dtype);
  }

  Value FloatInput(const Tensor& tensor) {
    return builder_.Cast(builder_.Input(tensor.dtype()), DType::kF32);
  }

  Value Read(const Tensor& tensor) {
    const Quantization* quantization = tensor.quantization();
    if (quantization == nullptr) return builder_.Input(tensor.dtype());
    Value value = FloatInput(tensor);
    const Value scale = FloatInput(quantization->scales);
    if (quantization->zero_points) {
      value = Step(Op::kSubtract, "subtract", {value, FloatInput(*quantization->zero_points)});
    }
    return Step(Op::kMultiply, "multiply", {value, scale});
  }

  Value Quantize(Value value, const Tensor& out) {
    const Quantization* quantization = out.quantization();
    if (quantization == nullptr) return value;
    value = Step(Op::kDivide, "divide", {value, FloatInput(quantization->scales)});
    if (quantization->zero_points) {
      value = Step(Op::kRound, "round", {value});
      value = Step(Op::kAdd, "add", {value, FloatInput(*quantization->zero_points)});
    }
    return builder_.Cast(value, out.dtype());
  }

  // The value of `root` as `dtype`; in one step, if it is an operation on 16-bit floats alone.
  Value Result(const ExprNode& root, DType dtype) {
    const auto stored_so = [&](const Expr& argument) {
      return ExprNode::Of(argument).kind == Kind::kTensor && ExprNode::Of(argument).dtype == dtype;
    };
    if (root.kind != Kind::kOp || !IsFloat(dtype) || BitWidth(dtype) != 16 ||
        MathKernel(root.op, dtype) == nullptr ||
        !std::all_of(root.arguments.begin(), root.arguments.end(), stored_so)) {
      return As(root, dtype);
    }
    return Step(
        root.op, root.name,
        {ValueOf(ExprNode::Of(root.arguments[0])), ValueOf(ExprNode::Of(root.arguments[1]))});
  }

  // A number is first rounded to `through`.
  Value As(const ExprNode& node, DType dtype, std::optional<DType> through = {}) {
    if (node.kind != Kind::kNumber) return builder_.Cast(ValueOf(node), dtype);
    uint64_t rounded = 0;
    uint64_t element = 0;
    CastElement(&node.number, node.dtype, &rounded, through.value_or(dtype));
    CastElement(&rounded, through.value_or(dtype), &element, dtype);
    return builder_.Constant(dtype, &element);
  }

  Value ValueOf(const ExprNode& node) {
    if (const auto known = values_.find(&node); known != values_.end()) return known->second;
    const Value value =
        node.kind == Kind::kCast ? As(ExprNode::Of(node.arguments[0]), node.dtype) : Operate(node);
    values_.emplace(&node, value);
    return value;
  }

  Value Operate(const ExprNode& node) {
    const DType promoted = node.operand_dtype;
    const DType dtype = ComputeType(promoted);
    absl::InlinedVector<Value, 3> in;
    for (const Expr& argument : node.arguments) {
      const bool condition = node.op == Op::kWhere && in.empty();
      in.push_back(
          As(ExprNode::Of(argument), condition ? DType::kBool : dtype, NumberType(promoted)));
    }
    const bool compares = node.op >= Op::kEqual && node.op <= Op::kGreaterEqual;
    const Value result =
        builder_.Apply(MathKernel(node.op, dtype), node.name, in, compares ? DType::kBool : dtype);
    if (node.dtype == DType::kBool) return builder_.Cast(result, DType::kBool);
    // Only the low half of a 4-bit integer's byte is ever read, so it has wrapped around already.
    return BitWidth(node.dtype) < 8 && !IsFloat(node.dtype) ? Value{result.id, node.dtype} : result;
  }

  ProgramBuilder builder_;
  std::map<const ExprNode*, Value> values_;
};

}  // namespace

absl::InlinedVector<const Tensor*, 3> PartsOf(const Tensor& tensor) {
  absl::InlinedVector<const Tensor*, 3> parts = {&tensor};
  if (const Quantization* quantization = tensor.quantization()) {
    parts.push_back(&quantization->scales);
    if (quantization->zero_points) parts.push_back(&*quantization->zero_points);
  }
  return parts;
}

absl::Status AppendOperands(const Tensor& tensor, size_t first, DimSpan shape,
                            std::vector<Layout>& operands) {
  const auto parts = PartsOf(tensor);
  for (size_t i = first; i < parts.size(); ++i) {
    Layout& layout = operands.emplace_back(parts[i]->layout());
    if (i > 0) {
      TFMT_ASSIGN_OR_RETURN(const Tensor spread, SpreadParameters(*parts[i], tensor));
      layout = spread.layout();
    }
    if (layout.shape() == shape) continue;
    const std::optional<IndexMap> map = BroadcastMap(layout.map(), shape);
    if (!map) {
      return Invalid("an operand of shape ", layout.shape(),
                     " does not broadcast to the destination's ", shape);
    }
    TFMT_ASSIGN_OR_RETURN(layout, Layout::FromMap(layout.dtype(), *map, Format::Mapped(), false));
  }
  return absl::OkStatus();
}

Program Compile(const Expr& expression, absl::Span<const ExprNode* const> tensors,
                const Tensor& out) {
  return Compiler().Run(ExprNode::Of(expression), tensors, out);
}

}  // namespace tfmt
