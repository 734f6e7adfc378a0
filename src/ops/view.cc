#include "tfmt/view.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "formats/builtin.h"
#include "layout/axis_map.h"
#include "layout/intern.h"
#include "layout/map_checks.h"
#include "layout/map_edit.h"
#include "tensor/quantization.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

using ParameterEdit = absl::FunctionRef<absl::StatusOr<Tensor>(const Tensor&)>;

// All that a view changes about a tensor.
struct Edit {
  explicit Edit(const Tensor& tensor)
      : map(tensor.layout().map()),
        format(tensor.format()),
        names(tensor.axis_names()),
        groups(tensor.quantization() != nullptr ? tensor.quantization()->groups : std::nullopt) {}

  bool Groups(int axis) const { return groups && groups->axis == axis; }

  IndexMap map;
  Format format;
  std::string names;
  std::optional<tfmt::Groups> groups;
};

absl::StatusOr<Tensor> ViewOf(const Tensor& tensor, const Edit& edit, ParameterEdit parameters) {
  const Layout& old = tensor.layout();
  // Padding stays the view's own only if the view has all the same elements and padded positions.
  int64_t elements = 1;
  int64_t slots = 1;
  for (const int64_t extent : edit.map.shape) elements = CappedProduct(elements, extent);
  for (const Digit& digit : edit.map.digits) slots = CappedProduct(slots, digit.size);
  const bool owns =
      old.owns_padding() && elements == old.element_count() && slots == old.padded_element_count();
  TFMT_ASSIGN_OR_RETURN(Layout layout, Layout::FromMap(old.dtype(), edit.map, edit.format, owns));
  // Nor may it come to own more, as when it happens to be a contiguous image with gaps.
  if (!layout.is_encoded() && (layout.byte_range().second > old.byte_range().second ||
                               (layout.is_contiguous() && !old.is_contiguous()))) {
    const bool has_gaps = layout.span().high_elem - layout.span().low_elem > slots;
    if (has_gaps) {
      TFMT_ASSIGN_OR_RETURN(layout, Layout::FromMap(old.dtype(), edit.map, edit.format, false));
    }
  }
  TFMT_ASSIGN_OR_RETURN(Tensor view, Tensor::Wrap(layout, tensor.storage()));
  if (tensor.compute_dtype() != tensor.dtype())
    view = view.WithComputeDType(tensor.compute_dtype());
  if (!edit.names.empty()) {
    TFMT_ASSIGN_OR_RETURN(view, view.WithAxisNames(edit.names));
  }
  const Quantization* quantization = tensor.quantization();
  if (quantization == nullptr) return view;
  TFMT_ASSIGN_OR_RETURN(Tensor scales, parameters(quantization->scales));
  Quantization edited = {std::move(scales), {}, edit.groups};
  if (quantization->zero_points) {
    TFMT_ASSIGN_OR_RETURN(edited.zero_points, parameters(*quantization->zero_points));
  }
  return view.WithQuantization(edited);
}

absl::StatusOr<Tensor> SliceCounted(const Tensor& tensor, int axis, int64_t start, int64_t count,
                                    int64_t step) {
  Edit edit(tensor);
  SliceAxis(edit.map, axis, start, count, step);
  if (!edit.Groups(axis)) {
    return ViewOf(tensor, edit, [&](const Tensor& parameters) -> absl::StatusOr<Tensor> {
      if (parameters.shape()[axis] != tensor.shape()[axis]) return parameters;
      return SliceCounted(parameters, axis, start, count, step);
    });
  }
  Window& window = edit.groups->window;
  const int64_t size = edit.groups->size;
  window = count == 0
               ? Window{}
               : Window{window.origin + window.step * start, count > 1 ? window.step * step : 1};
  const int64_t last = window.origin + window.step * std::max<int64_t>(count - 1, 0);
  const int64_t first_group = std::min(window.origin, last) / size;
  const int64_t groups = count == 0 ? 0 : std::max(window.origin, last) / size - first_group + 1;
  window.origin -= first_group * size;
  return ViewOf(tensor, edit, [&](const Tensor& parameters) {
    return SliceCounted(parameters, axis, first_group, groups, 1);
  });
}

absl::StatusOr<Dims> ResolveShape(DimSpan wanted, const Layout& layout) {
  Dims shape(wanted.begin(), wanted.end());
  auto* open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) *open = 1;
  if (!CheckShape(shape).ok()) return Within("Reshape", CheckShape(wanted));
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  if (open != shape.end() && count != 0) count *= * open = layout.element_count() / count;
  if (count == layout.element_count() && (open == shape.end() || *open == 0 || count != 0)) {
    return shape;
  }
  return Invalid("Reshape: shape ", layout.shape(), " has ", layout.element_count(),
                 " elements, which do not fill ", wanted);
}

// Drops the repeats from parameters that have been spread over a tensor, keeping one axis of
// groups.
absl::StatusOr<Tensor> Unspread(Tensor spread, std::optional<Groups>& groups) {
  for (int axis = 0; axis < spread.rank(); ++axis) {
    const int64_t extent = spread.shape()[axis];
    const AxisMap map = AxisMap::Of(spread.layout().map(), axis, extent);
    if (map.stride() != 0 || extent == 0) continue;
    if (map.linear()) {
      TFMT_ASSIGN_OR_RETURN(spread, SliceCounted(spread, axis, 0, 1, 1));
    } else if (map.window == Window{} && (!groups || groups->axis == axis)) {
      const int64_t size = groups ? groups->size : map.places[1].value;
      groups = {axis, size};
      TFMT_ASSIGN_OR_RETURN(spread, SliceCounted(spread, axis, 0, CeilDiv(extent, size), size));
    }
  }
  return spread;
}

}  // namespace

absl::StatusOr<Tensor> Slice(const Tensor& tensor, int axis, std::optional<int64_t> start,
                             std::optional<int64_t> stop, int64_t step) {
  TFMT_ASSIGN_OR_RETURN(axis, Within("Slice", ResolveAxis(axis, tensor.rank())));
  if (step == 0) return Invalid("Slice: the step cannot be 0");
  const IndexRange range = ResolveSlice(tensor.shape()[axis], start, stop, step);
  if (range.count == tensor.shape()[axis] && step == 1) return tensor;
  return SliceCounted(tensor, axis, range.first, range.count, range.step);
}

absl::StatusOr<Tensor> Select(const Tensor& tensor, int axis, int64_t index) {
  TFMT_ASSIGN_OR_RETURN(axis, Within("Select", ResolveAxis(axis, tensor.rank())));
  const int64_t extent = tensor.shape()[axis];
  if (index < -extent || index >= extent) {
    return absl::OutOfRangeError(
        Cat("index ", index, " is out of range for axis ", axis, " of shape ", tensor.shape()));
  }
  if (index < 0) index += extent;
  Edit edit(tensor);
  RemoveAxis(edit.map, axis, index);
  if (!edit.names.empty()) edit.names.erase(axis, 1);
  if (edit.Groups(axis)) {
    index = (edit.groups->window.origin + edit.groups->window.step * index) / edit.groups->size;
    edit.groups.reset();
  } else if (edit.groups && edit.groups->axis > axis) {
    --edit.groups->axis;
  }
  return ViewOf(tensor, edit, [&](const Tensor& parameters) {
    return Select(parameters, axis, parameters.shape()[axis] == 1 ? 0 : index);
  });
}

absl::StatusOr<Tensor> Permute(const Tensor& tensor, absl::Span<const int> order) {
  absl::InlinedVector<int, 8> axes(order.begin(), order.end());
  for (int& axis : axes) axis += axis < 0 ? tensor.rank() : 0;
  TFMT_RETURN_IF_ERROR(Within("Permute", CheckPermutation(axes, tensor.rank())));
  Edit edit(tensor);
  edit.map = PermuteAxes(edit.map, axes);
  for (size_t i = 0; i < edit.names.size(); ++i) edit.names[i] = tensor.axis_names()[axes[i]];
  if (edit.groups) {
    const auto* moved = std::find(axes.begin(), axes.end(), edit.groups->axis);
    edit.groups->axis = static_cast<int>(moved - axes.begin());
  }
  return ViewOf(tensor, edit, [&](const Tensor& parameters) { return Permute(parameters, axes); });
}

absl::StatusOr<Tensor> Permute(const Tensor& tensor, std::string_view axis_names) {
  absl::InlinedVector<int, 8> order;
  for (const char name : axis_names) {
    TFMT_ASSIGN_OR_RETURN(order.emplace_back(), Within("Permute", tensor.Axis(name)));
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor permuted, Permute(tensor, order));
  // Named axes in memory order are what a tag says.
  Edit edit(permuted);
  edit.map = PermuteAxes(tensor.layout().map(), order);
  const std::optional<Tag> tag = TagOfDigits(edit.map);
  if (!tag) return permuted;
  edit.format = InternTag(*tag);
  return ViewOf(permuted, edit, [](const Tensor& parameters) { return parameters; });
}

absl::StatusOr<Tensor> Broadcast(const Tensor& tensor, DimSpan shape) {
  TFMT_RETURN_IF_ERROR(Within("Broadcast", CheckShape(shape)));
  Edit edit(tensor);
  std::optional<IndexMap> map = BroadcastMap(edit.map, shape);
  if (!map) return Invalid("Broadcast: shape ", tensor.shape(), " does not broadcast to ", shape);
  edit.map = *std::move(map);
  const int added = edit.map.rank() - tensor.rank();
  if (!edit.names.empty()) edit.names.insert(0, added, '_');
  if (edit.groups && tensor.shape()[edit.groups->axis] == 1) edit.groups.reset();
  if (edit.groups) edit.groups->axis += added;
  return ViewOf(tensor, edit, [](const Tensor& parameters) { return parameters; });
}

absl::StatusOr<Tensor> Squeeze(const Tensor& tensor, std::optional<int> axis) {
  if (axis) {
    TFMT_ASSIGN_OR_RETURN(axis, Within("Squeeze", ResolveAxis(*axis, tensor.rank())));
    if (tensor.shape()[*axis] == 1) return Select(tensor, *axis, 0);
    return Invalid("Squeeze: axis ", *axis, " of shape ", tensor.shape(),
                   " does not have extent 1");
  }
  Tensor result = tensor;
  for (int a = tensor.rank() - 1; a >= 0; --a) {
    if (tensor.shape()[a] != 1) continue;
    TFMT_ASSIGN_OR_RETURN(result, Select(result, a, 0));
  }
  return result;
}

absl::StatusOr<Tensor> Unsqueeze(const Tensor& tensor, int axis) {
  TFMT_ASSIGN_OR_RETURN(axis, Within("Unsqueeze", ResolveAxis(axis, tensor.rank() + 1)));
  Edit edit(tensor);
  InsertAxis(edit.map, axis, 1);
  if (!edit.names.empty()) edit.names.insert(axis, 1, '_');
  if (edit.groups && edit.groups->axis >= axis) ++edit.groups->axis;
  return ViewOf(tensor, edit,
                [&](const Tensor& parameters) { return Unsqueeze(parameters, axis); });
}

absl::StatusOr<Tensor> Reshape(const Tensor& tensor, DimSpan shape, Copying copying) {
  TFMT_ASSIGN_OR_RETURN(const Dims resolved, ResolveShape(shape, tensor.layout()));
  if (resolved == tensor.shape()) return tensor;
  Edit edit(tensor);
  if (tensor.layout().element_count() == 0) {
    TFMT_ASSIGN_OR_RETURN(edit.map, RowMajorMap(resolved));
    edit.map.placement = tensor.layout().map().placement;
  } else if (std::optional<IndexMap> map = ReshapeMap(edit.map, resolved)) {
    edit.map = *std::move(map);
  } else if (copying == Copying::kNever) {
    return absl::FailedPreconditionError(
        Cat("Reshape: ", tensor.layout().ToString(), " has no view of shape ", resolved));
  } else {
    TFMT_ASSIGN_OR_RETURN(const Tensor plain, To(tensor, Format()));
    return Reshape(plain, resolved, copying);
  }
  edit.names.clear();
  edit.groups.reset();
  // Reshaping the scales sets `edit.groups`, which ViewOf reads only afterwards.
  return ViewOf(tensor, edit, [&](const Tensor& parameters) -> absl::StatusOr<Tensor> {
    TFMT_ASSIGN_OR_RETURN(const Tensor spread, SpreadParameters(parameters, tensor));
    TFMT_ASSIGN_OR_RETURN(const Tensor reshaped, Reshape(spread, resolved, copying));
    return Unspread(reshaped, edit.groups);
  });
}

}  // namespace tfmt
