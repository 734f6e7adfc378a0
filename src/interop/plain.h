// Tensors as libraries that know only strides see them, for the Python bindings. Strides
// count elements. Safe to call from many threads.

#ifndef TFMT_INTEROP_PLAIN_H_
#define TFMT_INTEROP_PLAIN_H_

#include <optional>

#include "tfmt/tensor.h"

namespace tfmt {

// One stride per axis, if those and the dtype alone lead to the tensor's values.
std::optional<Dims> PlainStrides(const Tensor& tensor);

// The values in new row-major memory. Quantized tensors and f4e2m1 give f32, and the 4-bit integers
// give 8-bit ones.
absl::StatusOr<Tensor> PlainCopy(const Tensor& tensor);

// A tensor whose first element is at `first`. It borrows its memory, for writing too.
absl::StatusOr<Tensor> WrapStrided(DType dtype, DimSpan shape, DimSpan strides, void* first);

}  // namespace tfmt

#endif  // TFMT_INTEROP_PLAIN_H_
