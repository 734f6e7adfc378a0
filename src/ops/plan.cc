#include "tfmt/plan.h"

#include "base/status.h"
#include "cpu/run/operation.h"
#include "ops/encoded.h"
#include "ops/planned_fold.h"
#include "ops/signature.h"
#include "program/compile.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

absl::StatusOr<Operation> OperationOn(absl::Span<const Tensor* const> inputs, const Tensor& out,
                                      const Program& program, bool reorders) {
  std::vector<Layout> operands;
  operands.reserve(inputs.size());
  for (const Tensor* input : inputs)
    TFMT_RETURN_IF_ERROR(AppendOperands(*input, 0, out.shape(), operands));
  TFMT_RETURN_IF_ERROR(AppendOperands(out, 1, out.shape(), operands));
  return Operation::Create(out.layout(), operands, program, reorders);
}

}  // namespace

struct Plan::Impl {
  template <typename Out>
  Impl(Operation&& operation, Program program, bool reorders, const Out& out)
      : operation(std::move(operation)),
        program(std::move(program)),
        reorders(reorders),
        out(out) {}

  // Whether it takes the codes of a tensor with a Quantization into an encoding.
  bool converts_quantized() const {
    return reorders && inputs[0].quantized() && out.layout().is_encoded();
  }
  // Runs on tensors that lie as the planned ones do, but not for the planned kernels.
  absl::Status RunAnew(absl::Span<const Tensor> tensors, const Tensor& destination) const;

  Operation operation;
  Program program;
  bool reorders;
  std::vector<Signature> inputs;
  Signature out;
  // For a reduction. `operation` then reads its accumulators in place of the inputs.
  std::optional<PlannedFold> fold;
};

absl::Status Plan::Impl::RunAnew(absl::Span<const Tensor> tensors,
                                 const Tensor& destination) const {
  if (fold)
    return Invalid("the plan is for slices that start at the same place in a byte or a block");
  absl::InlinedVector<const Tensor*, 4> all;
  Bindings bindings;
  for (const Tensor& input : tensors) AppendBindings(*all.emplace_back(&input), bindings);
  const size_t inputs_end = bindings.size();
  AppendBindings(destination, bindings);
  std::rotate(bindings.begin(), bindings.begin() + inputs_end, bindings.begin() + inputs_end + 1);
  TFMT_ASSIGN_OR_RETURN(const Operation own, OperationOn(all, destination, program, reorders));
  return own.Run(bindings);
}

absl::StatusOr<Plan> Plan::Create(const Layout& source, const Layout& destination) {
  TFMT_RETURN_IF_ERROR(CheckSameShape(source, destination));
  Program cast = Program::Casting(source.dtype(), destination.dtype());
  TFMT_ASSIGN_OR_RETURN(
      Operation operation,
      Operation::Create(destination, absl::MakeConstSpan(&source, 1), cast, true));
  auto impl = std::make_shared<Impl>(std::move(operation), std::move(cast), true, destination);
  impl->inputs.emplace_back(source);
  return Plan(std::move(impl));
}

absl::StatusOr<Plan> Plan::Create(const Expr& expression, const Tensor& out) {
  const ExprNode& root = ExprNode::Of(expression);
  TFMT_RETURN_IF_ERROR(root.status);
  const std::vector<const ExprNode*> nodes = TensorNodes(expression);
  auto impl = std::make_shared<Impl>(Operation(), Compile(root, nodes, StoredType::Of(out)),
                                     root.kind == ExprNode::Kind::kTensor, out);
  absl::InlinedVector<const Tensor*, 4> tensors;
  impl->inputs.reserve(nodes.size());
  for (const ExprNode* node : nodes)
    impl->inputs.emplace_back(*tensors.emplace_back(node->tensor.get()));
  if (!impl->converts_quantized()) {
    TFMT_ASSIGN_OR_RETURN(impl->operation,
                          OperationOn(tensors, out, impl->program, impl->reorders));
  }
  return Plan(std::move(impl));
}

absl::StatusOr<Plan> Plan::Create(Reducer reducer, const Expr& expression, const Tensor& out) {
  TFMT_ASSIGN_OR_RETURN(
      PlannedFold fold,
      PlannedFold::Create(reducer, expression, TensorNodes(expression), out.shape()));
  TFMT_ASSIGN_OR_RETURN(const Plan finish, Create(fold.result(), out));
  auto impl = std::make_shared<Impl>(Operation(finish.impl_->operation), Program(), false, out);
  for (const ExprNode* node : TensorNodes(expression)) impl->inputs.emplace_back(*node->tensor);
  impl->fold = std::move(fold);
  return Plan(std::move(impl));
}

absl::Status Plan::Run(absl::Span<const Tensor> inputs, const Tensor& out) const {
  if (inputs.size() != impl_->inputs.size()) {
    return Invalid("the plan takes ", impl_->inputs.size(), " inputs, not ", inputs.size());
  }
  // An operation takes the destination, the parts of the inputs, and the destination's other parts.
  Bindings bindings;
  TFMT_ASSIGN_OR_RETURN(bool as_planned, impl_->out.Bind(out, true, bindings));
  TFMT_RETURN_IF_ERROR(CheckWritable(out));
  const size_t out_parts = bindings.size();
  for (size_t i = 0; i < inputs.size(); ++i) {
    TFMT_ASSIGN_OR_RETURN(const bool own, impl_->inputs[i].Bind(inputs[i], false, bindings));
    as_planned = as_planned && own;
  }
  if (impl_->converts_quantized()) {
    TFMT_ASSIGN_OR_RETURN(const Tensor source, Broadcast(inputs[0], out.shape()));
    return ConvertQuantized(source, out);
  }
  if (!as_planned) return impl_->RunAnew(inputs, out);
  if (impl_->fold) {
    TFMT_ASSIGN_OR_RETURN(void* const totals,
                          impl_->fold->Run(absl::MakeConstSpan(bindings).subspan(out_parts)));
    bindings.erase(bindings.begin() + out_parts, bindings.end());
    bindings.emplace_back(totals);
  }
  std::rotate(bindings.begin() + 1, bindings.begin() + out_parts, bindings.end());
  return impl_->operation.Run(bindings);
}

absl::Status Plan::Run(const void* source, void* destination) const {
  if (impl_->inputs.size() != 1 || impl_->inputs[0].quantized() || impl_->out.quantized() ||
      impl_->fold) {
    return Invalid(
        "only a plan with one input, no quantization and no reduction can run on buffers; run this "
        "one on tensors");
  }
  return impl_->operation.Run({destination, const_cast<void*>(source)});
}

double Plan::EstimatedCycles() const {
  return impl_->operation.Cycles() + (impl_->fold ? impl_->fold->Cycles() : 0);
}

std::string Plan::ToString() const {
  if (impl_->converts_quantized()) return "the codes are copied into an encoding, and converted\n";
  return (impl_->fold ? impl_->fold->ToString() : "") + impl_->operation.ToString();
}

}  // namespace tfmt
