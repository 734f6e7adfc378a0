// Quantization parameters as operands.

#ifndef TFMT_TENSOR_QUANTIZATION_H_
#define TFMT_TENSOR_QUANTIZATION_H_

#include "absl/container/inlined_vector.h"
#include "tfmt/quantization.h"

namespace tfmt {

// Refuses a stored dtype that cannot be quantized, or not with zero points.
absl::Status CheckQuantizable(DType stored, bool zero_points);

// Refuses a dtype that tfmt does not choose scales in.
absl::Status CheckScaleDType(DType dtype);

// The memory of `tensor` through `map`, without its attributes.
absl::StatusOr<Tensor> BareView(const Tensor& tensor, const IndexMap& map);

// The tensors that make up `tensor`: itself, then its scales and its zero points if it has them.
absl::InlinedVector<const Tensor*, 3> PartsOf(const Tensor& tensor);

// Whether both are quantized alike, so that their stored numbers can be copied as they are.
bool SharesQuantization(const Tensor& a, const Tensor& b);

// A view of `parameters` (the scales or zero points of `quantized`) in the shape of `quantized`.
absl::StatusOr<Tensor> SpreadParameters(const Tensor& parameters, const Tensor& quantized);
// The same for a tensor of `shape`, with these groups.
absl::StatusOr<Tensor> SpreadParameters(const Tensor& parameters, DimSpan shape,
                                        const std::optional<Groups>& groups);

}  // namespace tfmt

#endif  // TFMT_TENSOR_QUANTIZATION_H_
