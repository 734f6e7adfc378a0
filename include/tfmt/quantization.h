// What the stored numbers of a quantized tensor mean. Many threads may read one quantization.

#ifndef TFMT_QUANTIZATION_H_
#define TFMT_QUANTIZATION_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt {

// Neighbours along `axis` share their parameters: index i takes those at
// (window.origin + window.step * i) / size. Only slices change the window.
struct Groups {
  int axis = 0;
  int64_t size = 1;
  Window window = {};
  friend bool operator==(const Groups&, const Groups&) = default;
};

// real = scale * (stored - zero_point), and stored = saturate(round(real / scale) + zero_point),
// both in f32. Every operation reads and writes a quantized tensor through these.
struct Quantization {
  static absl::StatusOr<Quantization> PerTensor(float scale, int32_t zero_point = 0);
  // Fixed point: real = stored * 2^exponent.
  static absl::StatusOr<Quantization> PowerOfTwo(int exponent);
  // One entry of the 1-D `scales` and `zero_points` per index along `axis` of a tensor of `rank`.
  static absl::StatusOr<Quantization> PerAxis(int rank, int axis, const Tensor& scales,
                                              const std::optional<Tensor>& zero_points = {});

  // The scales are floats. On each axis, their extent is 1 or the tensor's. On the axis of
  // `groups`, it is the number of groups. Axes left out at the front have extent 1.
  Tensor scales;
  // Integers of the same shape; absent means 0.
  std::optional<Tensor> zero_points = {};
  std::optional<Groups> groups = {};
};

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_QUANTIZATION_H_
