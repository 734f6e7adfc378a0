#include "tfmt/reduce.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "layout/map_checks.h"
#include "ops/planned_fold.h"
#include "tfmt/element.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

struct Reduced {
  Dims kept_shape;  // With 1 for the reduced axes.
  Dims result_shape;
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
    if (!reduce[axis] || options.keepdims)
      reduced.result_shape.push_back(reduced.kept_shape.back());
  }
  return reduced;
}

absl::StatusOr<Tensor> Reduce(std::string_view name, Reducer reducer, const Expr& x,
                              const ReduceOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const Reduced reduced, Within(name, ResolveAxes(ExprNode::Of(x), options)));
  Bindings inputs;
  std::vector<const ExprNode*> tensors;
  for (const ExprNode* node : TensorNodes(x)) {
    const auto is_same = [&](const ExprNode* other) { return AreOneEncodedTensor(*node, *other); };
    if (std::ranges::none_of(tensors, is_same))
      AppendBindings(*tensors.emplace_back(node)->tensor, inputs);
  }
  TFMT_ASSIGN_OR_RETURN(const PlannedFold fold,
                        Within(name, PlannedFold::Create(reducer, x, tensors, reduced.kept_shape)));
  TFMT_ASSIGN_OR_RETURN(const Expr totals, fold.RunOnce(inputs));
  TFMT_ASSIGN_OR_RETURN(const Layout kept, Layout::Create(fold.dtype(), reduced.kept_shape));
  TFMT_ASSIGN_OR_RETURN(const Layout result, Layout::Create(fold.dtype(), reduced.result_shape));
  TFMT_ASSIGN_OR_RETURN(const Tensor out, Tensor::Empty(kept));
  TFMT_RETURN_IF_ERROR(Evaluate(totals, out));
  return Tensor::Wrap(result, out.storage());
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
  return Reduce("Sum", Reducer::kSum, x, options);
}

absl::StatusOr<Tensor> Mean(const Expr& x, const ReduceOptions& options) {
  return Reduce("Mean", Reducer::kMean, x, options);
}

absl::StatusOr<Tensor> Min(const Expr& x, const ReduceOptions& options) {
  return Reduce("Min", Reducer::kMin, x, options);
}

absl::StatusOr<Tensor> Max(const Expr& x, const ReduceOptions& options) {
  return Reduce("Max", Reducer::kMax, x, options);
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
