#include "tfmt/concatenate.h"

#include <algorithm>

#include "base/status.h"
#include "layout/map_checks.h"
#include "ops/encoded.h"
#include "ops/reorder.h"
#include "program/expr_node.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// A tensor of `shape` to put `parts` in.
absl::StatusOr<Tensor> NewWhole(const Tensor& model, absl::Span<const Tensor> parts,
                                DimSpan shape) {
  Format format = model.format();
  for (const Tensor& part : parts) {
    if (part.format() == model.format() || part.layout().element_count() == 0) continue;
    if (part.layout().is_encoded() || model.layout().is_encoded()) {
      const bool namesakes = model.format().name() == part.format().name();
      return Invalid("the formats ", model.format().name(), " and ", part.format().name(),
                     " differ", namesakes ? " although they have one name" : "",
                     "; convert all to one encoding, or decode them");
    }
    format = Format();
  }
  absl::StatusOr<Layout> layout = format.is_encoded()
                                      ? EncodedLike(model.layout(), shape)
                                      : Layout::Create(ValueType(model), shape, format);
  if (!layout.ok() && !format.is_encoded()) layout = Layout::Create(ValueType(model), shape);
  TFMT_RETURN_IF_ERROR(layout.status());
  // A slice does not own the padding around it.
  const bool all_values =
      format.is_encoded() ||
      layout->size_bytes() * 8 == layout->element_count() * BitWidth(layout->dtype());
  TFMT_ASSIGN_OR_RETURN(const Tensor whole,
                        all_values ? Tensor::Empty(*layout) : Tensor::Zeros(*layout));
  return whole.WithAxisNames(model.axis_names());
}

absl::StatusOr<Tensor> Join(const Tensor& model, absl::Span<const Tensor> parts, int axis) {
  Dims shape(model.shape().begin(), model.shape().end());
  int64_t total = 0;
  for (const Tensor& part : parts) {
    if (part.rank() == model.rank()) total += shape[axis] = part.shape()[axis];
    if (part.shape() != shape || ValueType(part) != ValueType(model)) {
      return Invalid(ValueType(model), " ", model.shape(), " and ", ValueType(part), " ",
                     part.shape(), " differ in dtype, or in more than axis ", axis);
    }
    TFMT_RETURN_IF_ERROR(CheckShape({total}));
  }
  shape[axis] = total;
  TFMT_ASSIGN_OR_RETURN(Tensor whole, NewWhole(model, parts, shape));
  int64_t start = 0;
  for (const Tensor& part : parts) {
    TFMT_ASSIGN_OR_RETURN(const Tensor place,
                          Slice(whole, axis, start, start + part.shape()[axis]));
    TFMT_RETURN_IF_ERROR(ReorderIntoNew(part, place));
    start += part.shape()[axis];
  }
  return whole;
}

}  // namespace

absl::StatusOr<Tensor> Concatenate(absl::Span<const Tensor> tensors, int axis) {
  if (tensors.empty()) return Invalid("Concatenate: there are no tensors");
  // An empty slice may have lost its format.
  const Tensor* model = std::find_if(tensors.begin(), tensors.end(), [&](const Tensor& tensor) {
    return tensor.layout().element_count() > 0 && tensor.rank() == tensors[0].rank();
  });
  TFMT_ASSIGN_OR_RETURN(axis, Within("Concatenate", ResolveAxis(axis, tensors[0].rank())));
  return Within("Concatenate", Join(model != tensors.end() ? *model : tensors[0], tensors, axis));
}

absl::StatusOr<Tensor> Take(const Tensor& tensor, DimSpan indices, int axis) {
  TFMT_ASSIGN_OR_RETURN(axis, Within("Take", ResolveAxis(axis, tensor.rank())));
  const int64_t extent = tensor.shape()[axis];
  Dims resolved;
  for (const int64_t index : indices) {
    if (index < -extent || index >= extent) {
      return absl::OutOfRangeError(
          Cat("index ", index, " is out of range for axis ", axis, " of shape ", tensor.shape()));
    }
    resolved.push_back(index < 0 ? index + extent : index);
  }
  std::vector<Tensor> runs;
  for (size_t begin = 0, end = 0; begin < resolved.size(); begin = end) {
    for (++end; end < resolved.size() && resolved[end] == resolved[end - 1] + 1;) ++end;
    TFMT_ASSIGN_OR_RETURN(Tensor run, Slice(tensor, axis, resolved[begin], resolved[end - 1] + 1));
    runs.push_back(std::move(run));
  }
  // The slices of a plain tensor may have other formats than it has.
  return Within("Take",
                Join(runs.empty() || tensor.layout().is_encoded() ? tensor : runs[0], runs, axis));
}

}  // namespace tfmt
