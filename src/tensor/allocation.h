// Where buffers come from.

#ifndef TFMT_TENSOR_ALLOCATION_H_
#define TFMT_TENSOR_ALLOCATION_H_

#include <functional>

#include "tfmt/tensor.h"

namespace tfmt {

inline constexpr int64_t kLargeBytes = int64_t{24} << 20;

// While one lives, Storage::Allocate on its thread asks `allocate` for anything over kLargeBytes.
class LargeAllocations {
 public:
  using Allocator = std::function<absl::StatusOr<Storage>(int64_t)>;

  explicit LargeAllocations(Allocator allocate);
  LargeAllocations(const LargeAllocations&) = delete;
  LargeAllocations& operator=(const LargeAllocations&) = delete;
  ~LargeAllocations();

 private:
  Allocator allocate_;
  const Allocator* outer_;
};

// Allocates from the heap, whatever the size.
absl::StatusOr<Storage> AllocateInMemory(int64_t size_bytes);

// A new tensor whose bytes are all zero, whatever values that gives in an encoding.
absl::StatusOr<Tensor> ClearedTensor(const Layout& layout);

}  // namespace tfmt

#endif  // TFMT_TENSOR_ALLOCATION_H_
