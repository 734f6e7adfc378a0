// Elementwise math over tensors in any formats.
//
// The functions here only build an expression. Evaluate runs all of it in one pass over memory, and
// reports any error in it. Broadcasting and type promotion are NumPy 2's; docs/compute.md has the
// rules.
//
//   absl::StatusOr<Tensor> y = Evaluate(Relu(a * scale + shift + residual));
//   absl::Status status = Evaluate(x + 1, x);

#ifndef TFMT_EXPR_H_
#define TFMT_EXPR_H_

#include <concepts>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tfmt/tensor.h"

namespace tfmt {
struct ExprNode;  // Internal.
}

#pragma GCC visibility push(default)
namespace tfmt {

// An immutable tree that keeps its tensors alive. It may be up to 1,000 operations deep. Many
// threads may evaluate one, unless one writes elements that another touches.
class Expr {
 public:
  // NOLINTBEGIN(google-explicit-constructor): tensors and numbers are expressions.
  Expr(const Tensor& tensor);
  // A number takes the dtype of the tensors that it meets.
  Expr(double number);
  template <std::integral T>
  Expr(T number)
      : Expr(std::is_same_v<T, bool> ? DType::kBool
             : std::is_signed_v<T>   ? DType::kS64
                                     : DType::kU64,
             static_cast<uint64_t>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  // The dtype of its result, or the error in it.
  absl::StatusOr<DType> dtype() const;
  // Its tensors from left to right, as a Plan of it takes them. An Expr that appears twice counts
  // once.
  std::vector<Tensor> tensors() const;

 private:
  friend struct ExprNode;
  Expr(DType dtype, uint64_t bits);
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  std::shared_ptr<const ExprNode> node_;
};

// Computes the expression into a new tensor, in the format of the first operand that has the
// result's shape.
absl::StatusOr<Tensor> Evaluate(const Expr& expression);

// Computes the expression into `out`. The result is broadcast to its shape and cast or quantized to
// its dtype. `out` may overlap the inputs: the result is as if they were all read first.
absl::Status Evaluate(const Expr& expression, const Tensor& out);

inline absl::Status Fill(const Tensor& out, const Expr& value) { return Evaluate(value, out); }

// Integers wrap around on overflow. Division gives floats, so x / 0 is an infinity or NaN.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator-(const Expr& x);
// An integer to a negative power is the exact result rounded toward zero, and 0 for a base of 0.
Expr Power(const Expr& base, const Expr& exponent);
// alpha * x + beta * y
Expr Axpby(const Expr& alpha, const Expr& x, const Expr& beta, const Expr& y);

// A NaN in any argument gives NaN.
Expr Minimum(const Expr& a, const Expr& b);
Expr Maximum(const Expr& a, const Expr& b);
Expr Clip(const Expr& x, const Expr& low, const Expr& high);

// These give bool.
Expr Equal(const Expr& a, const Expr& b);
Expr NotEqual(const Expr& a, const Expr& b);
Expr Less(const Expr& a, const Expr& b);
Expr LessEqual(const Expr& a, const Expr& b);
Expr Greater(const Expr& a, const Expr& b);
Expr GreaterEqual(const Expr& a, const Expr& b);

Expr Where(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr Cast(const Expr& x, DType dtype);

Expr Abs(const Expr& x);
Expr Relu(const Expr& x);
Expr Sqrt(const Expr& x);
Expr Exp(const Expr& x);
Expr Log(const Expr& x);
Expr Sigmoid(const Expr& x);
Expr Tanh(const Expr& x);
// The exact form, x times the normal distribution function.
Expr Gelu(const Expr& x);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_EXPR_H_
