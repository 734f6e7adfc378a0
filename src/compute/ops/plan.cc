#include "tfmt/plan.h"

#include "compute/expr/compile.h"
#include "compute/ops/encoded/encoded.h"
#include "compute/ops/planned_fold.h"
#include "compute/run/operation.h"
#include "core/host.h"
#include "core/quantization.h"
#include "core/status.h"
#include "tfmt/quantization.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {

// What a tensor must be like to take another's place in a plan.
class Signature {
 public:
  explicit Signature(const Layout& layout) : parts_(1, layout) {}
  explicit Signature(const Tensor& tensor) : groups_(GroupsOf(tensor)) {
    for (const Tensor* part : PartsOf(tensor)) parts_.push_back(part->layout());
  }

  const Layout& layout() const { return parts_[0]; }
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

  absl::Status Run(absl::Span<const Tensor> tensors, const Tensor& destination) const;
  // Encoded inputs are decoded first, and an encoded destination is quantized last.
  absl::Status RunEncoded(absl::Span<const Tensor> tensors, const Tensor& destination) const;

  bool HasEncoding() const {
    return out.layout().is_encoded() ||
           std::any_of(inputs.begin(), inputs.end(),
                       [](const Signature& input) { return input.layout().is_encoded(); });
  }

  Operation operation;  // On row-major f32 in place of each encoded tensor.
  std::vector<Signature> inputs;
  Signature out;
  bool only_reorders = true;
  // For a reduction. `operation` then reads its accumulators in place of the inputs.
  std::optional<PlannedFold> fold;
};

namespace {

Layout DecodedLayout(const Layout& layout) {
  return layout.is_encoded() ? *Layout::Create(DType::kF32, layout.shape()) : layout;
}

}  // namespace

absl::Status Plan::Impl::Run(absl::Span<const Tensor> tensors, const Tensor& destination) const {
  absl::InlinedVector<const Tensor*, 8> parts = {&destination};
  for (const Tensor& input : tensors) {
    for (const Tensor* part : PartsOf(input)) parts.push_back(part);
  }
  const size_t inputs_end = parts.size();
  for (const Tensor* part : PartsOf(destination)) {
    if (part != &destination) parts.push_back(part);
  }
  absl::InlinedVector<void*, 8> buffers;
  for (const Tensor* part : parts) {
    TFMT_RETURN_IF_ERROR(CheckHost(part->storage()));
    buffers.push_back(part->storage().data);
  }
  if (fold) {
    TFMT_ASSIGN_OR_RETURN(void* const accumulators, fold->Run(tensors));
    buffers.insert(buffers.erase(buffers.begin() + 1, buffers.begin() + inputs_end), accumulators);
  }
  return operation.Run(buffers);
}

absl::Status Plan::Impl::RunEncoded(absl::Span<const Tensor> tensors,
                                    const Tensor& destination) const {
  if (only_reorders) {
    TFMT_ASSIGN_OR_RETURN(const Tensor source, Broadcast(tensors[0], destination.shape()));
    return ReorderEncoded(source, destination);
  }
  std::vector<Tensor> plain(tensors.begin(), tensors.end());
  for (Tensor& input : plain) {
    if (!input.layout().is_encoded()) continue;
    TFMT_ASSIGN_OR_RETURN(input, Decoded(input));
  }
  if (!destination.layout().is_encoded()) return Run(plain, destination);
  TFMT_ASSIGN_OR_RETURN(const Tensor values, Tensor::Empty(DecodedLayout(destination.layout())));
  TFMT_RETURN_IF_ERROR(Run(plain, values));
  return ReorderEncoded(values, destination);
}

absl::StatusOr<Plan> Plan::Create(const Layout& source, const Layout& destination) {
  TFMT_RETURN_IF_ERROR(CheckSameShape(source, destination));
  const Program cast = Program::Casting(source.dtype(), destination.dtype());
  TFMT_ASSIGN_OR_RETURN(
      Operation operation,
      source.is_encoded() || destination.is_encoded()
          ? Operation::Create(DecodedLayout(destination), {DecodedLayout(source)}, cast)
          : Operation::Create(destination, absl::MakeConstSpan(&source, 1), cast));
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
      Operation::Create(DecodedLayout(out.layout()), operands,
                        Compile(ExprNode::Of(expression), tensors, StoredType::Of(out))));
  auto impl = std::make_shared<Impl>(std::move(operation), std::move(inputs), out);
  impl->only_reorders = ExprNode::Of(expression).kind == ExprNode::Kind::kTensor;
  return Plan(std::move(impl));
}

absl::StatusOr<Plan> Plan::Create(Reducer reducer, const Expr& expression, const Tensor& out) {
  TFMT_ASSIGN_OR_RETURN(PlannedFold fold, PlannedFold::Create(reducer, expression, out.shape()));
  TFMT_ASSIGN_OR_RETURN(const Plan finish, Create(fold.result(), out));
  std::vector<Signature> inputs;
  for (const ExprNode* node : TensorNodes(expression)) inputs.emplace_back(*node->tensor);
  auto impl = std::make_shared<Impl>(Operation(finish.impl_->operation), std::move(inputs), out);
  impl->only_reorders = false;
  impl->fold = std::move(fold);
  return Plan(std::move(impl));
}

absl::Status Plan::Run(absl::Span<const Tensor> inputs, const Tensor& out) const {
  if (inputs.size() != impl_->inputs.size()) {
    return Invalid("the plan takes ", impl_->inputs.size(), " inputs, not ", inputs.size());
  }
  TFMT_RETURN_IF_ERROR(impl_->out.Check(out));
  TFMT_RETURN_IF_ERROR(CheckWritable(out));
  for (size_t i = 0; i < inputs.size(); ++i)
    TFMT_RETURN_IF_ERROR(impl_->inputs[i].Check(inputs[i]));
  return impl_->HasEncoding() ? impl_->RunEncoded(inputs, out) : impl_->Run(inputs, out);
}

absl::Status Plan::Run(const void* source, void* destination) const {
  if (impl_->inputs.size() != 1 || impl_->inputs[0].quantized() || impl_->out.quantized() ||
      impl_->fold) {
    return Invalid(
        "only a plan with one input, no quantization and no reduction can run on buffers; run this "
        "one on tensors");
  }
  if (!impl_->HasEncoding()) return impl_->operation.Run({destination, const_cast<void*>(source)});
  const Layout& from = impl_->inputs[0].layout();
  const Layout& to = impl_->out.layout();
  TFMT_ASSIGN_OR_RETURN(
      const Tensor input,
      Tensor::Wrap(from, Storage::BorrowReadOnly(source, from.byte_range().second)));
  TFMT_ASSIGN_OR_RETURN(const Tensor out,
                        Tensor::Wrap(to, Storage::Borrow(destination, to.byte_range().second)));
  return impl_->RunEncoded({input}, out);
}

double Plan::EstimatedCycles() const {
  return impl_->operation.Cycles() + (impl_->fold ? impl_->fold->Cycles() : 0);
}

std::string Plan::ToString() const {
  if (impl_->fold) return impl_->fold->ToString() + impl_->operation.ToString();
  if (!impl_->HasEncoding()) return impl_->operation.ToString();
  return "encoded tensors go region by region\n" +
         (impl_->only_reorders ? "" : impl_->operation.ToString());
}

}  // namespace tfmt
