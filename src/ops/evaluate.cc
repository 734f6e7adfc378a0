#include "base/status.h"
#include "ops/plan_cache.h"
#include "program/expr_node.h"

namespace tfmt {

namespace {

absl::Status RunOver(const Expr& expression, absl::Span<const ExprNode* const> tensors,
                     const Tensor& out) {
  TFMT_ASSIGN_OR_RETURN(const Plan plan, CachedPlan(expression, tensors, out));
  absl::InlinedVector<Tensor, 3> inputs;
  for (const ExprNode* node : tensors) inputs.push_back(*node->tensor);
  return plan.Run(inputs, out);
}

}  // namespace

absl::Status Evaluate(const Expr& expression, const Tensor& out) {
  return RunOver(expression, TensorNodes(expression), out);
}

absl::StatusOr<Tensor> Evaluate(const Expr& expression) {
  const ExprNode& root = ExprNode::Of(expression);
  TFMT_RETURN_IF_ERROR(root.status);
  const Tensor* model = nullptr;
  const std::vector<const ExprNode*> tensors = TensorNodes(expression);
  for (const ExprNode* node : tensors) {
    if (model == nullptr && node->shape == root.shape) model = node->tensor.get();
  }
  absl::StatusOr<Layout> layout =
      CachedLayout(root.dtype, root.shape,
                   model != nullptr && !model->layout().is_encoded() ? model->format() : Format());
  // A view's format, or one that cannot hold the result's dtype.
  if (!layout.ok()) layout = Layout::Create(root.dtype, root.shape);
  TFMT_RETURN_IF_ERROR(layout.status());
  TFMT_ASSIGN_OR_RETURN(Tensor out, Tensor::Empty(*layout));
  TFMT_RETURN_IF_ERROR(RunOver(expression, tensors, out));
  if (model == nullptr || model->axis_names().empty()) return out;
  return out.WithAxisNames(model->axis_names());
}

}  // namespace tfmt
