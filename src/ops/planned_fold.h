// The first half of a reduction: folding an expression's values into accumulators. An elementwise
// pass then turns the accumulators into the result.

#ifndef TFMT_OPS_PLANNED_FOLD_H_
#define TFMT_OPS_PLANNED_FOLD_H_

#include "cpu/run/reduction.h"
#include "program/expr_node.h"
#include "tfmt/plan.h"

namespace tfmt {

class PlannedFold {
 public:
  // `kept` is the shape of `x` with 1 for each reduced axis. `tensors` are those of Compile.
  static absl::StatusOr<PlannedFold> Create(Reducer reducer, const Expr& x,
                                            absl::Span<const ExprNode* const> tensors,
                                            DimSpan kept);

  // The dtype that Sum, Mean, Min or Max gives.
  DType dtype() const { return dtype_; }

  // The result as an expression of the accumulators. It is only for planning, and must not be read.
  Expr result() const;

  // Both fold `inputs`, which are like the parts of those tensors. Run returns
  // this thread's accumulators, which its next call overwrites. RunOnce returns the result over new
  // memory.
  absl::StatusOr<void*> Run(absl::Span<const Binding> inputs) const;
  absl::StatusOr<Expr> RunOnce(absl::Span<const Binding> inputs) const;

  double Cycles() const { return reduction_ ? reduction_->plan().Cycles() : 0; }
  std::string ToString() const { return reduction_ ? reduction_->plan().ToString() : ""; }

 private:
  PlannedFold(std::optional<Reduction> reduction, Layout accumulators)
      : reduction_(std::move(reduction)), accumulators_(std::move(accumulators)) {}

  Expr ResultIn(Storage storage) const;
  absl::Status RunIn(std::byte* room, absl::Span<const Binding> inputs) const;

  std::optional<Reduction> reduction_;  // None if there are no values.
  Layout accumulators_;
  std::optional<int64_t> divisor_;  // For a mean.
  DType dtype_ = DType::kF64;
};

}  // namespace tfmt

#endif  // TFMT_OPS_PLANNED_FOLD_H_
