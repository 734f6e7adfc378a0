#include "program/compile.h"

#include <algorithm>
#include <map>

#include "program/promotion.h"
#include "tfmt/quantization.h"

namespace tfmt {
namespace {

// A float narrower than f32 stays f32 from one operation to the next, so it is rounded only once.
class Compiler {
 public:
  Program Run(const ExprNode& root, absl::Span<const ExprNode* const> tensors,
              const StoredType& result) && {
    tensors_ = tensors;
    for (const ExprNode* node : tensors) values_.emplace(node, Read(StoredType::Of(*node->tensor)));
    program_.SetResult(result.scales ? Quantize(As(root, DType::kF32), result)
                                     : As(root, result.dtype));
    return std::move(program_);
  }

 private:
  int InFloats(Op op, std::string_view name, absl::Span<const int> arguments) {
    return program_.AddOperation(op, name, arguments, DType::kF32);
  }

  int FloatInput(DType dtype) { return program_.AddCast(program_.AddInput(dtype), DType::kF32); }

  int Read(const StoredType& stored) {
    if (!stored.scales) return program_.AddInput(stored.dtype);
    int value = FloatInput(stored.dtype);
    const int scale = FloatInput(*stored.scales);
    if (stored.zero_points)
      value = InFloats(Op::kSubtract, "subtract", {value, FloatInput(*stored.zero_points)});
    return InFloats(Op::kMultiply, "multiply", {value, scale});
  }

  int Quantize(int value, const StoredType& stored) {
    value = InFloats(Op::kDivide, "divide", {value, FloatInput(*stored.scales)});
    if (stored.zero_points) {
      value = InFloats(Op::kRound, "round", {value});
      value = InFloats(Op::kAdd, "add", {value, FloatInput(*stored.zero_points)});
    }
    return program_.AddCast(value, stored.dtype);
  }

  // A number is first rounded to `through`.
  int As(const ExprNode& node, DType dtype, std::optional<DType> through = {}) {
    if (node.kind != ExprNode::Kind::kNumber) return program_.AddCast(ValueOf(node), dtype);
    return program_.AddNumber({node.dtype, through.value_or(dtype), node.number}, dtype);
  }

  int ValueOf(const ExprNode& node) {
    if (const auto known = values_.find(&node); known != values_.end()) return known->second;
    if (node.kind == ExprNode::Kind::kTensor) {
      return values_[*std::ranges::find_if(
          tensors_, [&](const ExprNode* other) { return AreOneEncodedTensor(node, *other); })];
    }
    const int value = node.kind == ExprNode::Kind::kCast
                          ? As(ExprNode::Of(node.arguments[0]), node.dtype)
                          : Operate(node);
    values_.emplace(&node, value);
    return value;
  }

  int Operate(const ExprNode& node) {
    const DType dtype = ComputeType(node.operand_dtype);
    absl::InlinedVector<int, 3> arguments;
    for (const Expr& argument : node.arguments) {
      const bool condition = node.op == Op::kWhere && arguments.empty();
      arguments.push_back(As(ExprNode::Of(argument), condition ? DType::kBool : dtype,
                             NumberType(node.operand_dtype)));
    }
    const bool compares = node.op >= Op::kEqual && node.op <= Op::kGreaterEqual;
    const bool wraps = BitWidth(node.dtype) < 8 && !IsFloat(node.dtype);
    const int result = program_.AddOperation(node.op, node.name, arguments,
                                             compares || wraps ? node.dtype : dtype);
    return node.dtype == DType::kBool ? program_.AddCast(result, DType::kBool) : result;
  }

  absl::Span<const ExprNode* const> tensors_;
  Program program_;
  std::map<const ExprNode*, int> values_;
};

}  // namespace

StoredType StoredType::Of(const Tensor& tensor) {
  StoredType type = {tensor.dtype()};
  if (const Quantization* quantization = tensor.quantization()) {
    type.scales = quantization->scales.dtype();
    if (quantization->zero_points) type.zero_points = quantization->zero_points->dtype();
  }
  return type;
}

Program Compile(const ExprNode& root, absl::Span<const ExprNode* const> tensors,
                const StoredType& result) {
  return Compiler().Run(root, tensors, result);
}

}  // namespace tfmt
