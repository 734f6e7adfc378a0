// Copies that stand in for part of a file.

#ifndef TFMT_IO_ARCHIVE_TENSOR_CACHE_H_
#define TFMT_IO_ARCHIVE_TENSOR_CACHE_H_

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "tfmt/tensor.h"

namespace tfmt {

// Makes a tensor that is copied out of a file behave like a mapped one: all who ask for it share
// its memory, and what they write stays. A copy that nobody holds is freed, unless its checksum
// shows that it was written. Safe to use from many threads.
class TensorCache {
 public:
  TensorCache();

  // The tensor for `key`, if it is held or was written.
  std::optional<Tensor> Find(size_t key) const;

  // The same, or else the result of `make`, which must be in new memory.
  absl::StatusOr<Tensor> Get(size_t key, bool writable,
                             absl::FunctionRef<absl::StatusOr<Tensor>()> make) const;

 private:
  struct Slots;
  std::shared_ptr<Slots> slots_;
};

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_TENSOR_CACHE_H_
