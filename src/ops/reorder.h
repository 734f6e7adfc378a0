// The public operations decide whether bytes must move, and hand the work to a plan if they must.
//
// Take To(x, nhwc) for a row-major x of shape (8, 3, 1, 1). LayoutIn gives the nhwc layout of that
// shape. Every element has the same address in both layouts, so ShareAs returns the same memory
// under the new format. For the shape (8, 3, 2, 2) the addresses differ. CopyAs then allocates the
// result, and Reorder runs the thread's cached plan for the two layouts. A quantized operand makes
// the work an expression instead.

#ifndef TFMT_OPS_REORDER_H_
#define TFMT_OPS_REORDER_H_

#include <optional>

#include "tfmt/reorder.h"

namespace tfmt {

// Whether memory that lies as `stored` also lies as `wanted`, padding included.
bool CanShare(const Layout& stored, const Layout& wanted);

// `source` as a tensor of `layout` over the same memory, if its addresses and padding allow that.
std::optional<Tensor> ShareAs(const Tensor& source, const Layout& layout);

// `tensor` with the axis names, compute dtype and, if the dtypes are equal, quantization of
// `model`.
absl::StatusOr<Tensor> WithAttributesOf(const Tensor& model, Tensor tensor);

// Reorder into new memory of the same shape, which may hold anything after a failure. An encoded
// tensor may be filled part by part, in rising order.
absl::Status ReorderIntoNew(const Tensor& source, const Tensor& destination);

// `source` in new memory in `layout`, with its attributes.
absl::StatusOr<Tensor> CopyAs(const Tensor& source, const Layout& layout);

// The layout in which a tensor of `layout` is copied or stored.
absl::StatusOr<Layout> StoredLayout(const Layout& layout);

// The contiguous layout of `stored`'s shape in `format`; `stored` itself if that is one, as an
// image with a wider pitch than it needs is.
absl::StatusOr<Layout> LayoutIn(const Layout& stored, Format format, std::optional<DType> dtype);

}  // namespace tfmt

#endif  // TFMT_OPS_REORDER_H_
