#include "tfmt/reduce.h"

#include <algorithm>
#include <cmath>

#include "compute/expr/promotion.h"
#include "compute/run/reduction.h"
#include "core/axis_map.h"
#include "core/map_checks.h"
#include "core/map_edit.h"
#include "core/status.h"
#include "tfmt/element.h"

namespace tfmt {
namespace {

struct Reduced {
  Dims kept_shape;  // With 1 for the reduced axes.
  Dims result_shape;
  int64_t count = 1;  // Values per result.
};

absl::StatusOr<Reduced> ResolveAxes(const ExprNode& root, const ReduceOptions& options) {
  TFMT_RETURN_IF_ERROR(root.status);
  const int rank = static_cast<int>(root.shape.size());
  std::vector<bool> reduce(rank, !options.axes);
  for (const int given : options.axes.value_or(std::vector<int>())) {
    TFMT_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, rank));
    if (reduce[axis]) return Invalid("axis ", axis, " is given twice");
    reduce[axis] = true;
  }
  Reduced reduced;
  for (int axis = 0; axis < rank; ++axis) {
    reduced.kept_shape.push_back(reduce[axis] ? 1 : root.shape[axis]);
    if (reduce[axis]) reduced.count *= root.shape[axis];
    if (!reduce[axis] || options.keepdims)
      reduced.result_shape.push_back(reduced.kept_shape.back());
  }
  return reduced;
}

// The dtype in which the values of `root` reach a fold. It reads 16-bit floats where they lie.
DType FoldedType(const ExprNode& root) {
  const bool direct =
      root.kind == ExprNode::Kind::kTensor && IsFloat(root.dtype) && BitWidth(root.dtype) == 16;
  return direct ? root.dtype : ComputeType(root.dtype);
}

// Dense strides for `shape`, with the axes in the order of the first tensor of `x` that has them
// all.
Dims StridesLike(const Expr& x, DimSpan shape) {
  std::vector<std::pair<int64_t, int>> order;
  for (int axis = 0; axis < std::ssize(shape); ++axis) order.emplace_back(0, -axis);
  for (const ExprNode* node : TensorNodes(x)) {
    if (node->shape != ExprNode::Of(x).shape) continue;
    const IndexMap& map = node->tensor->layout().map();
    for (int axis = 0; axis < map.rank(); ++axis)
      order[axis].first = std::abs(AxisMap::Of(map, axis, map.shape[axis]).stride());
    break;
  }
  std::sort(order.begin(), order.end());
  Dims strides(shape.size());
  int64_t stride = 1;
  for (const auto& [ignored, negated] : order)
    strides[-negated] = std::exchange(stride, stride * shape[-negated]);
  return strides;
}

// The accumulators, in the kept shape, after `x` has been folded into them as `values`.
absl::StatusOr<Tensor> Accumulate(const Expr& x, DType values, FoldOp op, const Reduced& reduced) {
  for (const ExprNode* node : TensorNodes(x)) {
    if (!node->tensor->layout().is_encoded()) continue;
    TFMT_ASSIGN_OR_RETURN(const Tensor plain, Evaluate(x));
    return Accumulate(plain, values, op, reduced);
  }
  const DType wide = AccumulatorType(op, values);
  TFMT_ASSIGN_OR_RETURN(Layout kept, Layout::Create(wide, reduced.kept_shape));
  if (reduced.count == 0 || kept.element_count() == 0) return Tensor::Zeros(kept);
  TFMT_ASSIGN_OR_RETURN(
      kept, Layout::Create(wide, reduced.kept_shape, Format(), StridesLike(x, reduced.kept_shape)));
  TFMT_ASSIGN_OR_RETURN(
      const Reduction reduction,
      Reduction::Create(x, values, op, *BroadcastMap(kept.map(), ExprNode::Of(x).shape),
                        kept.element_count()));
  TFMT_ASSIGN_OR_RETURN(const Tensor accumulators, Tensor::Empty(kept));
  TFMT_RETURN_IF_ERROR(reduction.Run(accumulators.data()));
  return accumulators;
}

// `totals`, which has the kept shape, as a row-major tensor of the result's shape.
absl::StatusOr<Tensor> AsResult(const Expr& totals, DType dtype, const Reduced& reduced) {
  TFMT_ASSIGN_OR_RETURN(const Layout kept, Layout::Create(dtype, reduced.kept_shape));
  TFMT_ASSIGN_OR_RETURN(const Layout result, Layout::Create(dtype, reduced.result_shape));
  TFMT_ASSIGN_OR_RETURN(const Tensor out, Tensor::Empty(kept));
  TFMT_RETURN_IF_ERROR(Evaluate(totals, out));
  return Tensor::Wrap(result, out.storage());
}

absl::StatusOr<Tensor> Extreme(std::string_view name, FoldOp op, const Expr& x,
                               const ReduceOptions& options) {
  const ExprNode& root = ExprNode::Of(x);
  TFMT_ASSIGN_OR_RETURN(const Reduced reduced, Within(name, ResolveAxes(root, options)));
  if (reduced.count == 0) {
    return Invalid(name, ": shape ", root.shape, " has no values along the reduced axes");
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor found, Accumulate(x, FoldedType(root), op, reduced));
  return AsResult(found, root.dtype, reduced);
}

absl::StatusOr<bool> All(const Expr& condition) {
  const ExprNode& root = ExprNode::Of(condition);
  TFMT_RETURN_IF_ERROR(root.status);
  if (std::find(root.shape.begin(), root.shape.end(), 0) != root.shape.end()) return true;
  TFMT_ASSIGN_OR_RETURN(const Tensor least, Min(condition));
  return GetElement<bool>(least, {});
}

Expr OrBothNan(const Expr& condition, const Expr& a, const Expr& b, bool equal_nan) {
  return equal_nan ? Where(NotEqual(a, a), NotEqual(b, b), condition) : condition;
}

}  // namespace

absl::StatusOr<Tensor> Sum(const Expr& x, const ReduceOptions& options) {
  const ExprNode& root = ExprNode::Of(x);
  TFMT_ASSIGN_OR_RETURN(const Reduced reduced, Within("Sum", ResolveAxes(root, options)));
  const DType values = root.dtype == DType::kBool ? DType::kS8 : FoldedType(root);
  TFMT_ASSIGN_OR_RETURN(const Tensor sums, Accumulate(x, values, FoldOp::kSum, reduced));
  return AsResult(sums, IsFloat(root.dtype) ? root.dtype : sums.dtype(), reduced);
}

absl::StatusOr<Tensor> Mean(const Expr& x, const ReduceOptions& options) {
  const ExprNode& root = ExprNode::Of(x);
  TFMT_ASSIGN_OR_RETURN(const Reduced reduced, Within("Mean", ResolveAxes(root, options)));
  // Sums of 64-bit integers could wrap around.
  const DType values = BitWidth(root.dtype) == 64 ? DType::kF64 : FoldedType(root);
  TFMT_ASSIGN_OR_RETURN(const Tensor sums, Accumulate(x, values, FoldOp::kSum, reduced));
  return AsResult(sums / reduced.count, IsFloat(root.dtype) ? root.dtype : DType::kF64, reduced);
}

absl::StatusOr<Tensor> Min(const Expr& x, const ReduceOptions& options) {
  return Extreme("Min", FoldOp::kMin, x, options);
}

absl::StatusOr<Tensor> Max(const Expr& x, const ReduceOptions& options) {
  return Extreme("Max", FoldOp::kMax, x, options);
}

absl::StatusOr<bool> AllEqual(const Tensor& a, const Tensor& b, bool equal_nan) {
  if (a.shape() != b.shape()) return false;
  const Expr x = a;
  const Expr y = b;
  return All(OrBothNan(Equal(x, y), x, y, equal_nan));
}

absl::StatusOr<bool> AllClose(const Expr& a, const Expr& b, const Tolerance& tolerance) {
  // A number takes the dtype of the floats that it meets.
  const auto widened = [](const Expr& own, const Expr& other) {
    const bool adapts =
        ExprNode::Of(own).kind == ExprNode::Kind::kNumber && IsFloat(ExprNode::Of(other).dtype);
    return Cast(adapts ? Where(true, own, other) : own, DType::kF64);
  };
  const Expr x = widened(a, b);
  const Expr y = widened(b, a);
  const Expr size = Abs(y);
  const Expr close = LessEqual(Abs(x - y), tolerance.absolute + tolerance.relative * size);
  return Within("AllClose", All(OrBothNan(Where(Less(size, double{INFINITY}), close, Equal(x, y)),
                                          x, y, tolerance.equal_nan)));
}

}  // namespace tfmt
