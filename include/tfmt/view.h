// Views: tensors over the same memory, in any format and never by copying. Axis names and
// quantization follow the axes. A negative axis or index counts from the end. Safe to call from
// many threads.

#ifndef TFMT_VIEW_H_
#define TFMT_VIEW_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt {

// Python's tensor[start:stop:step] along `axis`: bounds are clamped, and {} leaves one open.
//
//   absl::StatusOr<Tensor> first_17_channels = Slice(x, 1, 0, 17);
absl::StatusOr<Tensor> Slice(const Tensor& tensor, int axis, std::optional<int64_t> start,
                             std::optional<int64_t> stop, int64_t step = 1);

// Fixes `axis` at `index` and removes it.
absl::StatusOr<Tensor> Select(const Tensor& tensor, int axis, int64_t index);

// Axis i of the result is axis order[i] of `tensor`.
absl::StatusOr<Tensor> Permute(const Tensor& tensor, absl::Span<const int> order);

// The same by axis names. It gives a buffer whose shape came in storage order its logical one:
//
//   Permute(*wrapped.WithAxisNames("NHWC"), "NCHW")  // Shape (N, C, H, W), format nhwc.
absl::StatusOr<Tensor> Permute(const Tensor& tensor, std::string_view axis_names);

// Repeats `tensor` to `shape` by NumPy's rules. The result cannot be a destination.
absl::StatusOr<Tensor> Broadcast(const Tensor& tensor, DimSpan shape);

// Removes `axis`, which must have extent 1, or else every such axis.
absl::StatusOr<Tensor> Squeeze(const Tensor& tensor, std::optional<int> axis = {});

// Adds an axis of extent 1 that becomes axis `axis` of the result.
absl::StatusOr<Tensor> Unsqueeze(const Tensor& tensor, int axis);

enum class Copying { kIfNeeded, kNever };

// The same elements in the same logical order under `shape`, in which one extent may be -1. It is a
// view where an index map can express it, and otherwise a row-major copy. Axis names are dropped.
absl::StatusOr<Tensor> Reshape(const Tensor& tensor, DimSpan shape,
                               Copying copying = Copying::kIfNeeded);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_VIEW_H_
