// Putting a new tensor together from parts of others. Safe to call from many threads.

#ifndef TFMT_CONCATENATE_H_
#define TFMT_CONCATENATE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt {

// `tensors` one after another along `axis`. They must agree in their other extents, and in the
// dtype of their values. The result has their format if they share one that takes its shape, and is
// otherwise row-major. Tensors with a Quantization give their real values.
//
// Encoded tensors keep their codes. So all must have the same encoding, and no block may be cut.
absl::StatusOr<Tensor> Concatenate(absl::Span<const Tensor> tensors, int axis = 0);

// The slices of `tensor` at `indices` along `axis`, joined by the same rules. A negative index
// counts from the end.
//
//   absl::StatusOr<Tensor> permuted_rows = Take(q, {2, 0, 3, 1});
absl::StatusOr<Tensor> Take(const Tensor& tensor, DimSpan indices, int axis = 0);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_CONCATENATE_H_
