// The inside of an Expr.

#ifndef TFMT_PROGRAM_EXPR_NODE_H_
#define TFMT_PROGRAM_EXPR_NODE_H_

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "cpu/kernels/op.h"
#include "tfmt/expr.h"

namespace tfmt {

// A node knows its shape and dtype, or its error, from the moment it is made.
struct ExprNode {
  enum class Kind { kTensor, kNumber, kCast, kOp };

  static const ExprNode& Of(const Expr& expression) { return *expression.node_; }
  static Expr Wrap(std::shared_ptr<const ExprNode> node) { return Expr(std::move(node)); }

  Kind kind = Kind::kOp;
  absl::Status status;
  DType dtype = DType::kBool;  // f32 for a quantized tensor.
  Dims shape;
  int depth = 0;

  std::unique_ptr<const Tensor> tensor;
  uint64_t number = 0;  // The bits of a bool, s64, u64 or f64.

  Op op = Op::kCopy;
  std::string_view name;
  DType operand_dtype = DType::kBool;  // What the arguments are promoted to.
  absl::InlinedVector<Expr, 3> arguments;
};

// The dtype of a tensor's values: f32 if it is quantized.
inline DType ValueType(const Tensor& tensor) {
  return tensor.quantization() != nullptr ? DType::kF32 : tensor.dtype();
}

// The expression's tensors from left to right, each node once.
std::vector<const ExprNode*> TensorNodes(const Expr& expression);

// Whether the nodes hold the same encoded tensor, which a pass then needs to decode only once.
inline bool AreOneEncodedTensor(const ExprNode& a, const ExprNode& b) {
  return a.tensor->layout().is_encoded() && a.tensor->storage().data == b.tensor->storage().data &&
         a.tensor->layout() == b.tensor->layout();
}

}  // namespace tfmt

#endif  // TFMT_PROGRAM_EXPR_NODE_H_
