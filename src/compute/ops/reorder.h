// When a tensor can stand in for one of another layout.

#ifndef TFMT_COMPUTE_OPS_REORDER_H_
#define TFMT_COMPUTE_OPS_REORDER_H_

#include <optional>

#include "tfmt/reorder.h"

namespace tfmt {

// Whether memory that lies as `stored` also lies as `wanted`, padding included.
bool CanShare(const Layout& stored, const Layout& wanted);

// `source` as a tensor of `layout` over the same memory, if its addresses and padding allow that.
std::optional<Tensor> ShareAs(const Tensor& source, const Layout& layout);

// `source` in new memory in `layout`, with its attributes.
absl::StatusOr<Tensor> CopyAs(const Tensor& source, const Layout& layout);

// The layout in which a tensor of `layout` is copied or stored.
absl::StatusOr<Layout> StoredLayout(const Layout& layout);

// The contiguous layout of `stored`'s shape in `format`; `stored` itself if that is one, as an
// image with a wider pitch than it needs is.
absl::StatusOr<Layout> LayoutIn(const Layout& stored, Format format, std::optional<DType> dtype);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_OPS_REORDER_H_
