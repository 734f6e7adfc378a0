// Tensors that are stored as boxes, which different writers may have written.

#ifndef TFMT_IO_PIECES_H_
#define TFMT_IO_PIECES_H_

#include "io/catalog.h"

namespace tfmt {

// Whether a box of `extents` at `origin` lies inside `shape`.
absl::Status CheckBox(DimSpan origin, DimSpan extents, DimSpan shape);

// Refuses pieces that do not hold each element of `whole` exactly once.
absl::Status CheckPieces(const Layout& whole, absl::Span<const Catalog::Piece> pieces);

}  // namespace tfmt

#endif  // TFMT_IO_PIECES_H_
