// Finding the values that a cast destroys.

#ifndef TFMT_IO_VALUES_CAST_LOSS_H_
#define TFMT_IO_VALUES_CAST_LOSS_H_

#include <optional>
#include <string>
#include <vector>

#include "tfmt/tensor.h"

namespace tfmt {

// Whether a plain cast keeps every value that such a tensor can have.
bool CastIsExact(DType from, bool quantized, DType to);

// A sentence for each way in which a plain cast to `dtype` destroys values of `source`. Ordinary
// rounding of floats gives none. Each sentence goes on from a subject such as "the tensor".
absl::StatusOr<std::vector<std::string>> CastLosses(const Tensor& source, DType dtype);

// Casts floats to f16 or bf16, which `wanted` has without padding, if the result shows at a glance
// that CastLosses would find nothing. That is much faster than asking it first.
std::optional<Tensor> CastIfHarmless(const Tensor& source, const Layout& wanted);

// A rule that quantizes to `dtype`, or to s8 if scales do not go with it.
std::string HowToQuantize(DType dtype);

}  // namespace tfmt

#endif  // TFMT_IO_VALUES_CAST_LOSS_H_
