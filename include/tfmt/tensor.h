// A layout over shared memory.

#ifndef TFMT_TENSOR_H_
#define TFMT_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tfmt/layout.h"

#pragma GCC visibility push(default)
namespace tfmt {

struct Quantization;

// Memory that the host cannot address, such as an OpenCL image.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  // For messages: "an OpenCL image on Mali-G78".
  virtual std::string Describe() const = 0;
};

// Memory that tensors share. It stays valid while `owner` has a holder, or, with no owner, for as
// long as the caller keeps it.
struct Storage {
  static Storage Borrow(void* data, int64_t size_bytes);
  static Storage BorrowReadOnly(const void* data, int64_t size_bytes);
  // Calls `deleter(data)` when the last holder is gone.
  static Storage Adopt(void* data, int64_t size_bytes, std::function<void(void*)> deleter);
  // Uninitialized, and aligned to 64 bytes or more.
  static absl::StatusOr<Storage> Allocate(int64_t size_bytes);

  std::byte* data = nullptr;
  int64_t size_bytes = 0;
  bool writable = false;
  std::shared_ptr<void> owner;
  // Null for host memory. Otherwise `data` is null, views still work, and every operation on the
  // host refuses the tensor.
  const DeviceMemory* device = nullptr;
};

// A handle: copies share their elements, and a const Tensor's elements can still be written. Many
// threads may use one tensor, unless one writes elements that another touches.
class Tensor {
 public:
  // A tensor in new memory. Empty leaves it uninitialized, padding included.
  static absl::StatusOr<Tensor> Empty(const Layout& layout);
  static absl::StatusOr<Tensor> Zeros(const Layout& layout);

  // A tensor over existing memory; refuses a layout that reaches outside it.
  //
  //   Tensor::Wrap(layout, Storage::Borrow(values.data(), values.size() * sizeof(float)))
  static absl::StatusOr<Tensor> Wrap(const Layout& layout, Storage storage);

  const Layout& layout() const { return layout_; }
  DType dtype() const { return layout_.dtype(); }
  DimSpan shape() const { return layout_.shape(); }
  int rank() const { return layout_.rank(); }
  Format format() const { return layout_.format(); }
  const Storage& storage() const { return storage_; }
  // The byte that holds the first element; null on a device, and if the tensor is encoded.
  void* data() const;

  // The same tensor, attributes included, over another buffer.
  absl::StatusOr<Tensor> Rebind(Storage storage) const;

  // A contiguous tensor of `shape` in the same format and storage; refused if that is too small. No
  // byte moves, so the values mean nothing until they are written.
  absl::StatusOr<Tensor> Resize(DimSpan shape) const;

  // One letter per logical axis, as in "NCHW", or empty. A view marks an axis that it adds '_'.
  const std::string& axis_names() const { return axis_names_; }
  absl::StatusOr<Tensor> WithAxisNames(std::string_view names) const;
  // The number and the extent of the axis called `name`.
  absl::StatusOr<int> Axis(char name) const;
  absl::StatusOr<int64_t> Dim(char name) const;

  // The dtype that a runtime should compute in. It is kept and stored, and changes no result here.
  DType compute_dtype() const { return compute_dtype_.value_or(dtype()); }
  Tensor WithComputeDType(DType dtype) const;

  // Null unless the tensor is quantized. See tfmt/quantization.h.
  const Quantization* quantization() const { return quantization_.get(); }
  // These give views of the same stored numbers, with and without a quantization.
  absl::StatusOr<Tensor> WithQuantization(const Quantization& quantization) const;
  Tensor WithoutQuantization() const;

 private:
  Tensor(Layout layout, Storage storage);

  Layout layout_;
  Storage storage_;
  std::string axis_names_;
  std::optional<DType> compute_dtype_;
  std::shared_ptr<const Quantization> quantization_;
};

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_TENSOR_H_
