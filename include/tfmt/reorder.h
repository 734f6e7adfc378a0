// Moving a tensor's values into another layout. Many threads may call these, unless one writes
// elements that another touches.

#ifndef TFMT_REORDER_H_
#define TFMT_REORDER_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tfmt/quantization.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt {

// Writes the values of `source` into `destination`, which has the same shape, and zeroes the
// padding that it owns. Without a cast every bit is kept; docs/compute.md gives the rules with one.
// A quantized source is dequantized and a quantized destination quantized, in the same pass. The
// two may overlap.
absl::Status Reorder(const Tensor& source, const Tensor& destination);

// Returns `source` contiguous in `format`, sharing its memory when the addresses already match.
// Axis names are kept. Quantization is kept too, unless the dtype changes. In that case the real
// values are cast.
//
//   absl::StatusOr<Tensor> packed = To(weights, *ParseFormat("OIhw16i16o"));
absl::StatusOr<Tensor> To(const Tensor& source, Format format, std::optional<DType> dtype = {});

// The same for exactly `layout`, whose shape is that of `source`.
absl::StatusOr<Tensor> To(const Tensor& source, const Layout& layout);

// `source` in new memory, with its attributes. Its format, dense permutations and row pitches are
// kept, and other views are compacted.
absl::StatusOr<Tensor> Copy(const Tensor& source);

// Rearranges the memory of `tensor` into `format` and returns the new tensor over it; other tensors
// over that memory lose their meaning. Refused unless the storage is large enough. Takes a
// temporary copy while it runs.
absl::StatusOr<Tensor> ReorderInPlace(const Tensor& tensor, Format format,
                                      std::optional<DType> dtype = {});

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_REORDER_H_
