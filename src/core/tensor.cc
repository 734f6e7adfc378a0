#include "tfmt/tensor.h"

#include <cstring>

#include "absl/strings/ascii.h"
#include "core/arithmetic.h"
#include "core/status.h"
#include "core/swizzle.h"

namespace tfmt {

Tensor::Tensor(Layout layout, Storage storage)
    : layout_(std::move(layout)), storage_(std::move(storage)) {}

absl::StatusOr<Tensor> Tensor::Empty(const Layout& layout) {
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

absl::StatusOr<Tensor> Tensor::Zeros(const Layout& layout) {
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, Empty(layout));
  std::memset(tensor.storage_.data, 0, tensor.storage_.size_bytes);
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
  const int64_t start = layout_.offset() + layout_.span().low_elem;
  TFMT_ASSIGN_OR_RETURN(const Layout moved,
                        Layout::Create(dtype(), shape, format(), dense.strides(), start));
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
