#include "tfmt/plan.h"

#include "compute/expr/compile.h"
#include "compute/run/operation.h"
#include "core/host.h"
#include "core/quantization.h"
#include "core/status.h"
#include "tfmt/quantization.h"

namespace tfmt {

// What a tensor must be like to take another's place in a plan.
class Signature {
 public:
  explicit Signature(const Layout& layout) : parts_(1, layout) {}
  explicit Signature(const Tensor& tensor) : groups_(GroupsOf(tensor)) {
    for (const Tensor* part : PartsOf(tensor)) parts_.push_back(part->layout());
  }

  bool quantized() const { return parts_.size() > 1; }

  absl::Status Check(const Tensor& tensor) const {
    if (tensor.layout() != parts_[0]) {
      return Invalid("the plan is for ", parts_[0].ToString(), ", not ",
                     tensor.layout().ToString());
    }
    const auto parts = PartsOf(tensor);
    bool same = parts.size() == parts_.size() && GroupsOf(tensor) == groups_;
    for (size_t i = 1; same && i < parts.size(); ++i) same = parts[i]->layout() == parts_[i];
    if (same) return absl::OkStatus();
    return Invalid("the plan is for another kind of quantization of ", parts_[0].ToString());
  }

 private:
  static std::optional<Groups> GroupsOf(const Tensor& tensor) {
    return tensor.quantization() != nullptr ? tensor.quantization()->groups : std::nullopt;
  }

  absl::InlinedVector<Layout, 1> parts_;
  std::optional<Groups> groups_;
};

struct Plan::Impl {
  template <typename Out>
  Impl(Operation&& operation, std::vector<Signature> inputs, const Out& out)
      : operation(std::move(operation)), inputs(std::move(inputs)), out(out) {}

  Operation operation;
  std::vector<Signature> inputs;
  Signature out;
};

absl::StatusOr<Plan> Plan::Create(const Layout& source, const Layout& destination) {
  TFMT_RETURN_IF_ERROR(CheckSameShape(source, destination));
  TFMT_ASSIGN_OR_RETURN(Operation operation,
                        Operation::Create(destination, absl::MakeConstSpan(&source, 1),
                                          Program::Casting(source.dtype(), destination.dtype())));
  std::vector<Signature> inputs;
  inputs.emplace_back(source);
  return Plan(std::make_shared<Impl>(std::move(operation), std::move(inputs), destination));
}

absl::StatusOr<Plan> Plan::Create(const Expr& expression, const Tensor& out) {
  TFMT_RETURN_IF_ERROR(ExprNode::Of(expression).status);
  const std::vector<const ExprNode*> tensors = TensorNodes(expression);
  std::vector<Layout> operands;
  std::vector<Signature> inputs;
  operands.reserve(tensors.size());
  inputs.reserve(tensors.size());
  for (const ExprNode* node : tensors) {
    TFMT_RETURN_IF_ERROR(AppendOperands(*node->tensor, 0, out.shape(), operands));
    inputs.emplace_back(*node->tensor);
  }
  TFMT_RETURN_IF_ERROR(AppendOperands(out, 1, out.shape(), operands));
  TFMT_ASSIGN_OR_RETURN(
      Operation operation,
      Operation::Create(out.layout(), operands,
                        Compile(ExprNode::Of(expression), tensors, StoredType::Of(out))));
  return Plan(std::make_shared<Impl>(std::move(operation), std::move(inputs), out));
}

absl::Status Plan::Run(absl::Span<const Tensor> inputs, const Tensor& out) const {
  if (inputs.size() != impl_->inputs.size()) {
    return Invalid("the plan takes ", impl_->inputs.size(), " inputs, not ", inputs.size());
  }
  TFMT_RETURN_IF_ERROR(impl_->out.Check(out));
  if (!out.storage().writable) {
    return absl::FailedPreconditionError(
        Cat("the destination ", out.layout().ToString(), " is read-only; write to a copy"));
  }
  absl::InlinedVector<const Tensor*, 8> parts = {&out};
  for (size_t i = 0; i < inputs.size(); ++i) {
    TFMT_RETURN_IF_ERROR(impl_->inputs[i].Check(inputs[i]));
    for (const Tensor* part : PartsOf(inputs[i])) parts.push_back(part);
  }
  for (const Tensor* part : PartsOf(out)) {
    if (part != &out) parts.push_back(part);
  }
  absl::InlinedVector<void*, 8> buffers;
  for (const Tensor* part : parts) {
    TFMT_RETURN_IF_ERROR(CheckHost(part->storage()));
    buffers.push_back(part->storage().data);
  }
  return impl_->operation.Run(buffers);
}

absl::Status Plan::Run(const void* source, void* destination) const {
  if (impl_->inputs.size() != 1 || impl_->inputs[0].quantized() || impl_->out.quantized()) {
    return Invalid("this plan has other operands than two buffers; run it on tensors");
  }
  return impl_->operation.Run({destination, const_cast<void*>(source)});
}

double Plan::EstimatedCycles() const { return impl_->operation.Cycles(); }

std::string Plan::ToString() const { return impl_->operation.ToString(); }

}  // namespace tfmt
