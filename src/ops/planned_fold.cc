#include "ops/planned_fold.h"

#include <algorithm>

#include "base/status.h"
#include "layout/axis_map.h"
#include "layout/map_edit.h"
#include "program/promotion.h"

namespace tfmt {
namespace {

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

}  // namespace

absl::StatusOr<PlannedFold> PlannedFold::Create(Reducer reducer, const Expr& x,
                                                absl::Span<const ExprNode* const> tensors,
                                                DimSpan kept) {
  const ExprNode& root = ExprNode::Of(x);
  TFMT_RETURN_IF_ERROR(root.status);
  const auto fits = [](int64_t own, int64_t whole) { return own == 1 || own == whole; };
  if (!std::equal(kept.begin(), kept.end(), root.shape.begin(), root.shape.end(), fits))
    return Invalid("shape ", root.shape, " cannot be reduced to ", kept);
  int64_t count = 1;
  for (size_t axis = 0; axis < kept.size(); ++axis) count *= kept[axis] == 1 ? root.shape[axis] : 1;
  const bool adds = reducer == Reducer::kSum || reducer == Reducer::kMean;
  if (count == 0 && !adds)
    return Invalid("shape ", root.shape, " has no values along the reduced axes");

  const FoldOp op = adds ? FoldOp::kSum : reducer == Reducer::kMin ? FoldOp::kMin : FoldOp::kMax;
  DType values = FoldedType(root);
  if (reducer == Reducer::kSum && root.dtype == DType::kBool) values = DType::kS8;
  // Sums of 64-bit integers could wrap around.
  if (reducer == Reducer::kMean && BitWidth(root.dtype) == 64) values = DType::kF64;
  const DType wide = AccumulatorType(op, values);
  TFMT_ASSIGN_OR_RETURN(Layout accumulators, Layout::Create(wide, kept));
  std::optional<Reduction> reduction;
  if (count > 0 && accumulators.element_count() > 0) {
    TFMT_ASSIGN_OR_RETURN(accumulators, Layout::Create(wide, kept, Format(), StridesLike(x, kept)));
    TFMT_ASSIGN_OR_RETURN(
        reduction,
        Reduction::Create(x, tensors, values, op, *BroadcastMap(accumulators.map(), root.shape),
                          accumulators.element_count()));
  }
  PlannedFold fold(std::move(reduction), accumulators);
  if (reducer == Reducer::kMean) fold.divisor_ = count;
  fold.dtype_ = !adds || IsFloat(root.dtype) ? root.dtype : fold.divisor_ ? DType::kF64 : wide;
  return fold;
}

Expr PlannedFold::ResultIn(Storage storage) const {
  const Expr totals = *Tensor::Wrap(accumulators_, std::move(storage));
  return divisor_ ? totals / *divisor_ : totals;
}

Expr PlannedFold::result() const {
  return ResultIn(Storage::BorrowReadOnly(this, accumulators_.size_bytes()));
}

absl::Status PlannedFold::RunIn(std::byte* room, absl::Span<const Binding> inputs) const {
  if (reduction_) return reduction_->Run(room, inputs);
  std::fill_n(room, accumulators_.size_bytes(), std::byte{0});
  return absl::OkStatus();
}

absl::StatusOr<void*> PlannedFold::Run(absl::Span<const Binding> inputs) const {
  thread_local Storage kept;
  TFMT_ASSIGN_OR_RETURN(std::byte* const room, RoomIn(kept, accumulators_.size_bytes()));
  TFMT_RETURN_IF_ERROR(RunIn(room, inputs));
  return room;
}

absl::StatusOr<Expr> PlannedFold::RunOnce(absl::Span<const Binding> inputs) const {
  TFMT_ASSIGN_OR_RETURN(const Storage room, Storage::Allocate(accumulators_.size_bytes()));
  TFMT_RETURN_IF_ERROR(RunIn(room.data, inputs));
  return ResultIn(room);
}

}  // namespace tfmt
