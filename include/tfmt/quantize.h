// Choosing quantization from a tensor's range. To apply one that you have, attach it to the
// destination (Tensor::WithQuantization) and Reorder. To dequantize, ask To for a float dtype. Safe
// to call from many threads.

#ifndef TFMT_QUANTIZE_H_
#define TFMT_QUANTIZE_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "tfmt/quantization.h"

#pragma GCC visibility push(default)
namespace tfmt {

enum class ScaleRule {
  kSymmetric,   // The largest magnitude maps to the highest value. Unsigned dtypes are centred.
  kAsymmetric,  // The range, with 0 in it, maps onto all values, by a zero point.
  kPowerOfTwo,  // Symmetric, with the scale rounded up to a power of two.
};

struct QuantizeOptions {
  // By default the whole tensor has one scale. With `axis` alone, each index along that axis has
  // one. With `group_size`, each group of that many neighbours along `axis` has one, and the last
  // group may be shorter. Groups lie along axis 1 by default, which is the input channels of
  // weights, or along axis 0 of a vector.
  std::optional<int> axis = {};
  std::optional<int64_t> group_size = {};
  ScaleRule scale = ScaleRule::kSymmetric;
  // f32, f16 or bf16. A scale is rounded up to it before the values are quantized.
  DType scale_dtype = DType::kF32;
};

// Scales, and zero points of `dtype`, with which no value of `source` saturates. Refuses NaN and
// infinities.
absl::StatusOr<Quantization> ChooseQuantization(const Tensor& source, DType dtype,
                                                const QuantizeOptions& options = {});

// Quantizes `source` to `dtype` in `format`, with the scales that ChooseQuantization gives.
//
//   absl::StatusOr<Tensor> q = Quantize(weights, Format(), DType::kS4, {.group_size = 32});
absl::StatusOr<Tensor> Quantize(const Tensor& source, Format format, DType dtype,
                                const QuantizeOptions& options = {});

// Quantizes `source` to an encoding, and searches for the scales that give the least squared error,
// with each column's error multiplied by its `importance`. That has the shape (columns), or for a
// stack of matrices (matrices, columns). For a layer's weights, it is the mean square of each
// input. A source that has codes is converted exactly if that is possible.
//
//   absl::StatusOr<Tensor> q = Quantize(weights, *ParseFormat("q4_k"), importance);
absl::StatusOr<Tensor> Quantize(const Tensor& source, Format encoding, const Tensor& importance);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_QUANTIZE_H_
