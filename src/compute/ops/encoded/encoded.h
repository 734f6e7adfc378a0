// Reordering from, to and between encodings.
//
// All work goes over a matrix in regions of about 64,000 values, whose arrays fit the second-level
// cache. Take 16 rows of 4,096 values in Q4_0, to be decoded:
//
//   tiles.h    reads each field into an array: 16 x 4,096 bytes of `q`, and 16 x 128 f16 of `d`.
//   formula.h  computes the scale once for each of its 2,048 cells, and then the values.
//
// The other two jobs end by writing such arrays back, through band_writer.h. quantizer.h makes them
// from floats, and recoder.h makes them from the arrays of another encoding. No step knows an
// encoding by its name.

#ifndef TFMT_COMPUTE_OPS_ENCODED_ENCODED_H_
#define TFMT_COMPUTE_OPS_ENCODED_ENCODED_H_

#include "absl/status/statusor.h"
#include "tfmt/tensor.h"

namespace tfmt {

// Reorder, if either tensor is encoded. They have one shape. A conversion that cannot be exact
// fails with kFailedPrecondition.
//
// The caller may be `filling` a new tensor, part by part in row-major order. Then a part may set a
// number that it shares with later parts, which must agree with it.
absl::Status ReorderEncoded(const Tensor& source, const Tensor& destination, bool filling = false);

// These are the three cases of ReorderEncoded. They require tensors that have elements and do not
// overlap. An encoded destination has its axes in memory order.
absl::Status DecodeTensor(const Tensor& source, const Tensor& destination);
absl::Status QuantizeTensor(const Tensor& source, const Tensor& destination, bool filling);
absl::Status RecodeTensor(const Tensor& source, const Tensor& destination, bool filling);

// The values of `source` in new row-major f32 memory.
absl::StatusOr<Tensor> Decoded(const Tensor& source);

// A tensor with a Quantization, as an encoded copy with the same values.
absl::StatusOr<Tensor> AsEncoded(const Tensor& quantized);

// The axes of an encoded view, in the order that they have in its whole tensor.
std::vector<int> AxesInMemoryOrder(const Layout& view);

// A layout of `shape` over planes of its own, whose blocks run along the same axis as in `view`.
absl::StatusOr<Layout> EncodedLike(const Layout& view, DimSpan shape);

// StoredLayout, for an encoded one.
absl::StatusOr<Layout> StoredEncodedLayout(const Layout& layout);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_OPS_ENCODED_ENCODED_H_
