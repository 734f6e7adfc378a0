// Exchanging host tensors with other libraries through DLPack, in its current form and in the one
// from before 1.0. Include <dlpack/dlpack.h> to look inside them. Safe to call from many threads.

#ifndef TFMT_DLPACK_H_
#define TFMT_DLPACK_H_

#include "absl/status/statusor.h"
#include "tfmt/tensor.h"
#include "tfmt/view.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

#pragma GCC visibility push(default)
namespace tfmt {

// The values of `tensor`, which stay alive until the receiver calls the deleter, from any thread.
//
// The memory is shared where any receiver can take it. Blocks, negative strides and misaligned
// elements give a row-major copy. Quantized, encoded and f4e2m1 tensors are copied as f32, and
// 4-bit integers as 8-bit ones.
//
// Copying::kNever refuses all of those copies. Read-only memory is copied too, since receivers such
// as PyTorch ignore the flag that marks it; with Copying::kNever the versioned form shares it under
// that flag.
absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(const Tensor& tensor,
                                                   Copying copying = Copying::kIfNeeded);
absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(const Tensor& tensor,
                                                Copying copying = Copying::kIfNeeded);

// A tensor over the same memory, which calls the deleter when its last holder is gone. After an
// error, `managed` is still the caller's.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed);
absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_DLPACK_H_
