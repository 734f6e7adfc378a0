// Reading a tensor's values in blocks that fit the cache, whatever its layout.

#ifndef TFMT_IO_VALUES_BLOCKS_H_
#define TFMT_IO_VALUES_BLOCKS_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "tfmt/tensor.h"

namespace tfmt {

// Cuts a shape into blocks, each of which is a run of elements in row-major order.
class Blocks {
 public:
  explicit Blocks(DimSpan shape);

  int64_t count() const { return count_; }
  // The row-major index of a block's first element.
  int64_t Start(int64_t block) const;

  // The values of one block of `tensor`, cast to T, which is float, double, int64_t or uint64_t.
  // They are valid until `scratch` is used again.
  template <typename T>
  absl::StatusOr<absl::Span<const T>> Read(const Tensor& tensor, int64_t block,
                                           Storage& scratch) const {
    constexpr DType kDType = std::is_same_v<T, float>     ? DType::kF32
                             : std::is_same_v<T, double>  ? DType::kF64
                             : std::is_same_v<T, int64_t> ? DType::kS64
                                                          : DType::kU64;
    TFMT_ASSIGN_OR_RETURN(const Tensor values, ReadAs(kDType, tensor, block, scratch));
    return absl::Span<const T>(static_cast<const T*>(values.data()),
                               values.layout().element_count());
  }

  // Calls `work` for each block, on several threads. Each thread has two scratch buffers of its
  // own.
  absl::Status ForEach(absl::FunctionRef<absl::Status(int64_t block, Storage* scratch)> work) const;

 private:
  absl::StatusOr<Tensor> ReadAs(DType dtype, const Tensor& tensor, int64_t block,
                                Storage& scratch) const;

  Dims shape_;
  int axis_ = -1;        // The last axis that is cut, or -1 if there is one block.
  int64_t inner_ = 1;    // The elements in the axes after it.
  int64_t step_ = 1;     // The indices along it that a block takes.
  int64_t per_row_ = 1;  // The blocks along it.
  int64_t count_ = 1;
};

// The values of a view, in a buffer that starts where they do. Parts of one shape then have one
// layout, and so share a plan. It may lack the view's attributes.
Tensor AtItsFirstByte(const Tensor& view);

// Whether f32, or f64, holds every value that a tensor can have.
bool FitsFloat(const Tensor& tensor);
bool FitsDouble(const Tensor& tensor);

}  // namespace tfmt

#endif  // TFMT_IO_VALUES_BLOCKS_H_
