#include "ops/signature.h"

#include "base/status.h"
#include "cpu/run/operation.h"
#include "tensor/host.h"
#include "tensor/quantization.h"

namespace tfmt {
namespace {

std::optional<Groups> GroupsOf(const Tensor& tensor) {
  return tensor.quantization() != nullptr ? tensor.quantization()->groups : std::nullopt;
}

bool DiffersOnlyInStart(const Layout& planned, const Layout& given) {
  if (planned.dtype() != given.dtype() || planned.shape() != given.shape()) return false;
  if ((planned.is_encoded() || given.is_encoded()) && planned.format() != given.format())
    return false;
  return SameDistances(planned, given);
}

bool WritesOnlyElements(const Layout& layout) {
  return !layout.owns_padding() ||
         (layout.padded_element_count() == layout.element_count() && GapsOf(layout).empty());
}

// Moves `binding` so that the kernels for `planned` reach the values of `given`. False if none can.
bool Redirect(const Layout& planned, const Layout& given, bool written, Binding& binding) {
  if (planned.is_encoded()) return SameGeometry(*planned.map().placement, *given.map().placement);
  const int64_t bits = (given.offset() - planned.offset()) * BitWidth(given.dtype());
  if (bits % 8 != 0 || planned.map().swizzle != nullptr) return false;
  binding.data = static_cast<std::byte*>(binding.data) + bits / 8;
  return !written || (WritesOnlyElements(planned) && WritesOnlyElements(given));
}

}  // namespace

Signature::Signature(const Tensor& tensor) : groups_(GroupsOf(tensor)) {
  for (const Tensor* part : PartsOf(tensor)) parts_.push_back(part->layout());
}

absl::StatusOr<bool> Signature::Bind(const Tensor& tensor, bool written, Bindings& bindings) const {
  const auto parts = PartsOf(tensor);
  const std::optional<Groups> groups = GroupsOf(tensor);
  const bool same_kind =
      parts.size() == parts_.size() && groups.has_value() == groups_.has_value() &&
      (!groups || (groups->axis == groups_->axis && groups->size == groups_->size));
  bool runs = groups == groups_;
  const size_t first = bindings.size();
  AppendBindings(tensor, bindings);
  for (size_t i = 0; i < parts.size(); ++i) {
    const Layout& given = parts[i]->layout();
    TFMT_RETURN_IF_ERROR(CheckHost(parts[i]->storage()));
    if (same_kind && given == parts_[i]) continue;
    const bool alike = (i == 0 || same_kind) && DiffersOnlyInStart(parts_[i], given);
    if (i == 0 && !alike)
      return Invalid("the plan is for ", parts_[0].ToString(), ", not ", given.ToString());
    if (!same_kind || !alike)
      return Invalid("the plan is for another kind of quantization of ", parts_[0].ToString());
    runs = Redirect(parts_[i], given, written && i == 0, bindings[first + i]) && runs;
  }
  return runs;
}

}  // namespace tfmt
