// What the public operations need to know about encoded tensors, apart from running them.
#ifndef TFMT_OPS_ENCODED_H_
#define TFMT_OPS_ENCODED_H_

#include "absl/status/statusor.h"
#include "tfmt/tensor.h"

namespace tfmt {

// A layout of `shape` over planes of its own, whose blocks run along the same axis as in `view`.
absl::StatusOr<Layout> EncodedLike(const Layout& view, DimSpan shape);

// StoredLayout, for an encoded one.
absl::StatusOr<Layout> StoredEncodedLayout(const Layout& layout);

// Converts a tensor with a Quantization exactly into an encoded one of the same shape.
absl::Status ConvertQuantized(const Tensor& source, const Tensor& destination);

}  // namespace tfmt

#endif  // TFMT_OPS_ENCODED_H_
