// Quantization parameters as operands.

#ifndef TFMT_CORE_QUANTIZATION_H_
#define TFMT_CORE_QUANTIZATION_H_

#include "tfmt/quantization.h"

namespace tfmt {

// Refuses a stored dtype that cannot be quantized, or not with zero points.
absl::Status CheckQuantizable(DType stored, bool zero_points);

// A view of `parameters` (the scales or zero points of `quantized`) in the shape of `quantized`.
absl::StatusOr<Tensor> SpreadParameters(const Tensor& parameters, const Tensor& quantized);

}  // namespace tfmt

#endif  // TFMT_CORE_QUANTIZATION_H_
