#include "io/pieces.h"

#include <algorithm>
#include <set>

#include "base/arithmetic.h"
#include "base/status.h"

namespace tfmt {
namespace {

using Piece = Catalog::Piece;

int64_t EndOf(const Piece& piece, int axis) {
  return piece.origin[axis] + piece.array.layout->shape()[axis];
}

// A sweep along the axis with the most cuts, so that a grid of n pieces takes far fewer than n²
// comparisons.
bool AnyOverlap(std::vector<const Piece*> pieces, int rank) {
  int sweep = 0;
  size_t most_cuts = 0;
  for (int axis = 0; axis < rank; ++axis) {
    std::set<int64_t> cuts;
    for (const Piece* piece : pieces) cuts.insert(piece->origin[axis]);
    if (cuts.size() > most_cuts) std::tie(sweep, most_cuts) = std::pair(axis, cuts.size());
  }
  std::sort(pieces.begin(), pieces.end(),
            [&](const Piece* a, const Piece* b) { return a->origin[sweep] < b->origin[sweep]; });
  for (auto a = pieces.begin(); a != pieces.end(); ++a) {
    for (auto b = a + 1; b != pieces.end() && (*b)->origin[sweep] < EndOf(**a, sweep); ++b) {
      bool meet = true;
      for (int axis = 0; axis < rank && meet; ++axis) {
        meet = (*a)->origin[axis] < EndOf(**b, axis) && (*b)->origin[axis] < EndOf(**a, axis);
      }
      if (meet) return true;
    }
  }
  return false;
}

}  // namespace

absl::Status CheckBox(DimSpan origin, DimSpan extents, DimSpan shape) {
  bool inside = origin.size() == shape.size() && extents.size() == shape.size();
  for (size_t axis = 0; inside && axis < shape.size(); ++axis) {
    inside = origin[axis] >= 0 && origin[axis] <= shape[axis] - extents[axis];
  }
  if (inside) return absl::OkStatus();
  return Invalid("a piece of shape ", extents, " at ", origin, " does not lie inside ", shape);
}

absl::Status CheckPieces(const Layout& whole, absl::Span<const Piece> pieces) {
  std::vector<const Piece*> filled;
  int64_t elements = 0;
  for (const Piece& piece : pieces) {
    const Layout& layout = *piece.array.layout;
    TFMT_RETURN_IF_ERROR(CheckBox(piece.origin, layout.shape(), whole.shape()));
    if (layout.dtype() != whole.dtype()) {
      return Invalid("it has pieces of both ", whole.dtype(), " and ", layout.dtype());
    }
    if (layout.element_count() > 0) filled.push_back(&piece);
    elements = std::min(elements + layout.element_count(), kMaxElements + 1);
  }
  if (elements < whole.element_count()) {
    return Invalid("its pieces hold only ", elements, " of its ", whole.element_count(),
                   " elements");
  }
  const bool overlap = elements > whole.element_count() ||
                       (filled.size() > 1 && AnyOverlap(std::move(filled), whole.rank()));
  return overlap ? Invalid("its pieces overlap") : absl::OkStatus();
}

}  // namespace tfmt
