// Reductions and comparisons by value. They take a tensor or any expression, which is computed on
// the way with no temporary. Padding is ignored, and results do not depend on the threads used.
// Safe to call from many threads.

#ifndef TFMT_REDUCE_H_
#define TFMT_REDUCE_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/expr.h"

#pragma GCC visibility push(default)
namespace tfmt {

struct ReduceOptions {
  std::optional<std::vector<int>> axes = {};  // All of them if absent. Negative ones count back.
  bool keepdims = false;                      // Leave the reduced axes in, with extent 1.
};

// Results are row-major.
//
//   absl::StatusOr<Tensor> per_channel = Mean(x, {.axes = {{0, 2, 3}}});

// Floats add in f64 and round once. Integers and bool give s64, or u64 if unsigned, and wrap
// around.
absl::StatusOr<Tensor> Sum(const Expr& x, const ReduceOptions& options = {});
// Integers give f64. The mean of nothing is NaN.
absl::StatusOr<Tensor> Mean(const Expr& x, const ReduceOptions& options = {});
// A NaN gives NaN. The least or greatest of nothing is an error.
absl::StatusOr<Tensor> Min(const Expr& x, const ReduceOptions& options = {});
absl::StatusOr<Tensor> Max(const Expr& x, const ReduceOptions& options = {});

struct Tolerance {
  double relative = 1e-5;
  double absolute = 1e-8;
  bool equal_nan = false;
};

// Whether the shapes are equal and all values are, whatever the formats and dtypes.
absl::StatusOr<bool> AllEqual(const Tensor& a, const Tensor& b, bool equal_nan = false);

// Whether |a - b| <= absolute + relative * |b| everywhere, after broadcasting. An infinity is close
// only to itself.
absl::StatusOr<bool> AllClose(const Expr& a, const Expr& b, const Tolerance& tolerance = {});

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_REDUCE_H_
