#include "tfmt/tensor.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "encoding/placement.h"
#include "layout/swizzle.h"
#include "tensor/allocation.h"

namespace tfmt {
namespace {

// Writing values sets neither the gaps between planes nor the fields that are only carried, and may
// leave out padding. So those start as zeros.
absl::StatusOr<Tensor> EmptyEncoded(const Layout& layout) {
  IndexMap map = layout.map();
  TFMT_ASSIGN_OR_RETURN(const PlanePlacement placement,
                        PlanePlacement::Contiguous(layout.format(), map.placement->shape));
  map.placement = std::make_shared<PlanePlacement>(placement);
  TFMT_ASSIGN_OR_RETURN(const Layout moved, Layout::FromMap(layout.dtype(), map, {}, true));
  TFMT_ASSIGN_OR_RETURN(Storage storage, Storage::Allocate(moved.size_bytes()));
  const Encoding& encoding = placement.encoding();
  const bool all = !moved.owns_padding() || !placement.FillsUnits() ||
                   std::any_of(encoding.fields.begin(), encoding.fields.end(),
                               std::mem_fn(&Encoding::Field::carried));
  if (all) std::memset(storage.data, 0, storage.size_bytes);
  for (int plane = 1; plane < std::ssize(placement.planes) && storage.size_bytes > 0; ++plane) {
    const int64_t end = placement.planes[plane - 1].offset + placement.PlaneBytes(plane - 1);
    std::memset(storage.data + end, 0, placement.planes[plane].offset - end);
  }
  return Tensor::Wrap(moved, std::move(storage));
}

// `contiguous`, moved to where the span of `model` starts.
absl::StatusOr<Layout> StartingWith(const Layout& contiguous, const Layout& model) {
  if (!contiguous.is_encoded()) {
    return Layout::Create(contiguous.dtype(), contiguous.shape(), contiguous.format(),
                          contiguous.strides(), model.offset() + model.span().low_elem);
  }
  IndexMap map = contiguous.map();
  map.placement =
      std::make_shared<PlanePlacement>(map.placement->Shifted(model.byte_range().first));
  return Layout::FromMap(contiguous.dtype(), map, {}, true);
}

}  // namespace

Tensor::Tensor(Layout layout, Storage storage)
    : layout_(std::move(layout)), storage_(std::move(storage)) {}

absl::StatusOr<Tensor> Tensor::Empty(const Layout& layout) {
  if (layout.is_encoded()) return EmptyEncoded(layout);
  if (layout.map().swizzle != nullptr) TFMT_RETURN_IF_ERROR(layout.map().swizzle->CheckUsable());
  const Span span = layout.span();
  if (layout.offset() + span.low_elem != 0) {
    IndexMap map = layout.map();
    map.offset -= layout.offset() + span.low_elem;
    TFMT_ASSIGN_OR_RETURN(const Layout moved, Layout::FromMap(layout.dtype(), map, layout.format(),
                                                              layout.owns_padding()));
    TFMT_ASSIGN_OR_RETURN(Storage storage, Storage::Allocate(moved.size_bytes()));
    return Wrap(moved, std::move(storage));
  }
  TFMT_ASSIGN_OR_RETURN(Storage storage, Storage::Allocate(span.high_byte - span.low_byte));
  // The spare half of a last byte belongs to no element, so nothing else would ever set it.
  if (BitWidth(layout.dtype()) < 8 && storage.size_bytes > 0) {
    storage.data[storage.size_bytes - 1] = std::byte{0};
  }
  return Tensor(layout, std::move(storage));
}

absl::StatusOr<Tensor> ClearedTensor(const Layout& layout) {
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Empty(layout));
  std::memset(tensor.storage().data, 0, tensor.storage().size_bytes);
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Wrap(const Layout& layout, Storage storage) {
  if (layout.map().swizzle != nullptr) TFMT_RETURN_IF_ERROR(layout.map().swizzle->CheckUsable());
  const auto [low, high] = layout.byte_range();
  if (low < 0 || high > storage.size_bytes) {
    return absl::OutOfRangeError(Cat(layout.ToString(), " needs bytes ", low, " to ", high,
                                     " of a buffer that has ", storage.size_bytes));
  }
  if (storage.data == nullptr && storage.device == nullptr && high > 0) {
    return Invalid(layout.ToString(), " cannot lie at a null pointer");
  }
  return Tensor(layout, std::move(storage));
}

void* Tensor::data() const {
  if (layout_.is_encoded()) return nullptr;
  if (layout_.element_count() == 0 || storage_.device != nullptr) return storage_.data;
  return storage_.data + FloorBytes(layout_.offset(), BitWidth(dtype()));
}

absl::StatusOr<Tensor> Tensor::Rebind(Storage storage) const {
  TFMT_RETURN_IF_ERROR(Wrap(layout_, storage).status());
  Tensor result = *this;
  result.storage_ = std::move(storage);
  return result;
}

absl::StatusOr<Tensor> Tensor::Resize(DimSpan shape) const {
  TFMT_ASSIGN_OR_RETURN(const Layout dense, Layout::Create(dtype(), shape, format()));
  TFMT_ASSIGN_OR_RETURN(const Layout moved, StartingWith(dense, layout_));
  TFMT_ASSIGN_OR_RETURN(Tensor result, Within("Resize", Wrap(moved, storage_)));
  result.compute_dtype_ = compute_dtype_;
  if (result.rank() == rank()) result.axis_names_ = axis_names_;
  if (quantization_ == nullptr) return result;
  return Within("Resize", result.WithQuantization(*quantization_));
}

absl::StatusOr<Tensor> Tensor::WithAxisNames(std::string_view names) const {
  if (!names.empty() && std::ssize(names) != rank()) {
    return Invalid("axis names ", Quoted(names), " do not give one letter per axis of ", shape());
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != '_' && (!absl::ascii_isalpha(names[i]) || names.find(names[i]) != i)) {
      return Invalid("axis names ", Quoted(names), " must be distinct letters, or '_'");
    }
  }
  Tensor result = *this;
  result.axis_names_ = names;
  return result;
}

absl::StatusOr<int> Tensor::Axis(char name) const {
  const size_t axis = axis_names_.find(name);
  if (axis != std::string::npos && name != '_') return static_cast<int>(axis);
  return absl::NotFoundError(
      Cat("no axis is called ", Quoted(Cat(name)), "; the names are ", Quoted(axis_names_)));
}

absl::StatusOr<int64_t> Tensor::Dim(char name) const {
  TFMT_ASSIGN_OR_RETURN(const int axis, Axis(name));
  return shape()[axis];
}

Tensor Tensor::WithComputeDType(DType dtype) const {
  Tensor result = *this;
  result.compute_dtype_ = dtype;
  return result;
}

Tensor Tensor::WithoutQuantization() const {
  Tensor result = *this;
  result.quantization_ = nullptr;
  return result;
}

}  // namespace tfmt
