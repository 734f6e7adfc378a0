// Exchanging host tensors with other libraries through DLPack, in its current form and in the one
// from before 1.0. Include <dlpack/dlpack.h> to look inside them. Safe to call from many threads.

#ifndef TFMT_DLPACK_H_
#define TFMT_DLPACK_H_

#include <utility>

#include "absl/status/statusor.h"
#include "tfmt/tensor.h"
#include "tfmt/view.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

#pragma GCC visibility push(default)
namespace tfmt {

// The major and minor version that tfmt writes, and the newest that it asks others for. 1.1 is the
// first with 8-bit floats.
inline constexpr std::pair<int, int> kDLPackVersion = {1, 1};

// Calls the deleter of a tensor that no receiver took.
void DeleteDLPack(DLManagedTensorVersioned* managed);
void DeleteDLPack(DLManagedTensor* managed);

// The values of `tensor`, which stay alive until the receiver calls the deleter, from any thread.
//
// The memory is shared where any receiver can take it. Blocks, negative strides and misaligned
// elements give a row-major copy; so do quantized and 4-bit tensors, as in PlainCopy.
// Copying::kNever refuses those. Read-only memory is copied too, since receivers such as PyTorch
// ignore the flag that marks it; with Copying::kNever the versioned form shares it under that flag.
absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(const Tensor& tensor,
                                                   Copying copying = Copying::kIfNeeded);
absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(const Tensor& tensor,
                                                Copying copying = Copying::kIfNeeded);

// Always gives a row-major copy, and sets the flag that says so.
absl::StatusOr<DLManagedTensorVersioned*> CopyToDLPack(const Tensor& tensor);

// A tensor over the same memory, which calls the deleter when its last holder is gone. After an
// error, `managed` is still the caller's.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed);
absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_DLPACK_H_
