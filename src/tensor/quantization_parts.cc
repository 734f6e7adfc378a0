// The scales and zero points of a quantized tensor as operands. This has no state, so the
// components that compute get a copy of it.

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "layout/map_checks.h"
#include "layout/map_edit.h"
#include "tensor/quantization.h"

namespace tfmt {

absl::StatusOr<Tensor> BareView(const Tensor& tensor, const IndexMap& map) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::FromMap(tensor.dtype(), map, {}, false));
  return Tensor::Wrap(layout, tensor.storage());
}

absl::InlinedVector<const Tensor*, 3> PartsOf(const Tensor& tensor) {
  absl::InlinedVector<const Tensor*, 3> parts = {&tensor};
  if (const Quantization* quantization = tensor.quantization()) {
    parts.push_back(&quantization->scales);
    if (quantization->zero_points) parts.push_back(&*quantization->zero_points);
  }
  return parts;
}

bool SharesQuantization(const Tensor& a, const Tensor& b) {
  if (a.quantization() == nullptr || b.quantization() == nullptr || a.dtype() != b.dtype() ||
      a.quantization()->groups != b.quantization()->groups) {
    return false;
  }
  const auto ours = PartsOf(a);
  const auto theirs = PartsOf(b);
  return std::equal(ours.begin() + 1, ours.end(), theirs.begin() + 1, theirs.end(),
                    [](const Tensor* x, const Tensor* y) {
                      return x->storage().data == y->storage().data &&
                             x->storage().device == y->storage().device &&
                             x->layout() == y->layout();
                    });
}

absl::StatusOr<Tensor> SpreadParameters(const Tensor& parameters, const Tensor& quantized) {
  return SpreadParameters(parameters, quantized.shape(), quantized.quantization()->groups);
}

absl::StatusOr<Tensor> SpreadParameters(const Tensor& parameters, DimSpan shape,
                                        const std::optional<Groups>& groups) {
  IndexMap map = parameters.layout().map();
  const auto misfit = [&] {
    return Invalid("scales or zero points ", parameters.shape(), " do not fit shape ", shape,
                   groups ? Cat(" in groups of ", groups->size, " along axis ", groups->axis) : "");
  };
  if (groups) {
    // The place in the group is one more digit, which does not move the address.
    const int axis = groups->axis;
    const int64_t extent = shape[axis];
    const Window& window = groups->window;
    const int64_t reach = CappedProduct(window.step, extent);
    if (!InLimit(window.origin) || !InLimit(window.step) || !InLimit(reach)) return misfit();
    const auto [first, last] =
        std::minmax({window.origin, window.origin + window.step * (extent - 1)});
    if (extent > 0 && (first < 0 || last / groups->size + 1 != map.shape[axis])) return misfit();
    SimplifyAxis(map, axis);
    const Window own = map.windows[axis];
    if (std::abs(own.step) != 1) {
      return Invalid(
          "the scales or zero points of groups cannot be a slice that takes steps through ",
          "blocks; copy them first");
    }
    map.digits.push_back({axis, groups->size, 0});
    map.shape[axis] = extent;
    map.windows[axis] = {CappedProduct(own.origin + (own.step < 0 ? 1 : 0), groups->size) -
                             (own.step < 0 ? 1 : 0) + own.step * window.origin,
                         own.step * window.step};
    if (!CheckMap(map).ok()) return misfit();
  }
  const std::optional<IndexMap> spread = BroadcastMap(map, shape);
  if (!spread) return misfit();
  return BareView(parameters, *spread);
}

}  // namespace tfmt
