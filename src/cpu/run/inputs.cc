#include "cpu/run/inputs.h"

#include "base/status.h"
#include "tensor/quantization.h"

namespace tfmt {

void AppendBindings(const Tensor& tensor, Bindings& bindings) {
  for (const Tensor* part : PartsOf(tensor))
    bindings.emplace_back(part->storage().data,
                          part->layout().is_encoded() ? &part->layout() : nullptr);
}

bool SameDistances(const Layout& a, const Layout& b) {
  if (a.map().digits == b.map().digits && a.map().windows == b.map().windows &&
      a.map().swizzle == nullptr && b.map().swizzle == nullptr)
    return true;
  IndexMap ours = a.map();
  ours.placement = b.map().placement;
  ours.offset += b.offset() - a.offset();
  return SameAddresses(ours, b.map(), a.shape());
}

FieldInputs::FieldInputs(absl::Span<const Layout> inputs, DType dtype,
                         absl::InlinedVector<Operand, 4>& operands)
    : dtype_(dtype) {
  for (const Layout& layout : inputs) {
    operands.push_back({&layout.map(), BitWidth(layout.is_encoded() ? dtype : layout.dtype())});
    if (!layout.is_encoded()) continue;
    std::shared_ptr<const FieldPlan> plan = FieldPlan::For(layout.format());
    const FieldGrid grid = Planes(*plan, layout, nullptr).Grid();
    inputs_.push_back({operands.size() - 1, layout, std::move(plan), grid});
  }
  for (const Input& input : inputs_) operands[input.operand].grid = &input.grid;
}

absl::Status FieldInputs::Open(absl::Span<const Binding> bindings, absl::Span<Buffer> buffers,
                               Decoders& decoders, bool check_groups) const {
  decoders.reserve(inputs_.size());
  for (const auto& [operand, planned, plan, grid] : inputs_) {
    const Layout& layout = bindings[operand].LayoutOr(planned);
    const Planes planes(*plan, layout, buffers[operand].data);
    if (check_groups) TFMT_RETURN_IF_ERROR(CheckGroups(planes, layout));
    buffers[operand].port =
        &decoders.emplace_back(planes, layout.offset() - planned.offset(), dtype_);
  }
  return absl::OkStatus();
}

std::string FieldInputs::ToString() const {
  std::string text;
  for (const Input& input : inputs_) {
    const FieldPlan& plan = *input.plan;
    const bool loads = plan.loader && (plan.levels || plan.whole_code);
    text += Cat("  codes of ", plan.format.name(), " are loaded by ",
                loads ? NameOf(plan.loader->shape) : "the bit mover", "\n");
  }
  return text;
}

}  // namespace tfmt
