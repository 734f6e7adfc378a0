// Each thread's recent plans and layouts. For a small tensor, planning would be most of a call's
// time.

#ifndef TFMT_OPS_PLAN_CACHE_H_
#define TFMT_OPS_PLAN_CACHE_H_

#include "program/expr_node.h"
#include "tfmt/plan.h"

namespace tfmt {

// What Layout::Create would give.
absl::StatusOr<Layout> CachedLayout(DType dtype, DimSpan shape, Format format);

// Both give what Plan::Create would. `tensors` are TensorNodes(expression).
absl::StatusOr<Plan> CachedPlan(const Layout& source, const Layout& destination);
absl::StatusOr<Plan> CachedPlan(const Expr& expression, absl::Span<const ExprNode* const> tensors,
                                const Tensor& out);

class Operation;

// The operation that writes `source` into new memory of the encoded `destination`.
absl::StatusOr<std::shared_ptr<const Operation>> CachedEncoding(const Layout& source,
                                                                const Layout& destination);

}  // namespace tfmt

#endif  // TFMT_OPS_PLAN_CACHE_H_
