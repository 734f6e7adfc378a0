#include "io/pieces.h"

#include <algorithm>
#include <set>

#include "core/arithmetic.h"
#include "core/map_edit.h"
#include "core/status.h"
#include "tfmt/reorder.h"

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

// The steps [first, second) of `range` that fall among the indices [low, high).
std::pair<int64_t, int64_t> StepsWithin(const IndexRange& range, int64_t low, int64_t high) {
  const int64_t size = std::abs(range.step);
  const int64_t near = range.step > 0 ? low - range.first : range.first - high + 1;
  return {std::max<int64_t>(CeilDiv(near, size), 0),
          std::min(CeilDiv(near + high - low, size), range.count)};
}

absl::Status CopyPiece(const PayloadReader& payloads, const Piece& piece,
                       absl::Span<const IndexRange> ranges, Tensor to) {
  std::vector<std::pair<int64_t, int64_t>> steps;
  for (int axis = 0; axis < to.rank(); ++axis) {
    steps.push_back(StepsWithin(ranges[axis], piece.origin[axis], EndOf(piece, axis)));
    if (steps.back().first >= steps.back().second) return absl::OkStatus();
  }
  TFMT_ASSIGN_OR_RETURN(const Storage room, payloads.Reserve(piece.array.payload));
  TFMT_ASSIGN_OR_RETURN(Tensor from, Tensor::Wrap(*piece.array.layout, room));
  for (int axis = 0; axis < to.rank(); ++axis) {
    const auto [begin, end] = steps[axis];
    const IndexRange& range = ranges[axis];
    const int64_t start = range.first + range.step * begin - piece.origin[axis];
    TFMT_ASSIGN_OR_RETURN(from, Slice(from, axis, start, {}, range.step));
    TFMT_ASSIGN_OR_RETURN(from, Slice(from, axis, 0, end - begin));
    TFMT_ASSIGN_OR_RETURN(to, Slice(to, axis, begin, end));
  }
  TFMT_RETURN_IF_ERROR(payloads.Fill(piece.array.payload, from));
  return Reorder(from, to);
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

absl::StatusOr<Tensor> GatherPieces(const PayloadReader& payloads, const Catalog::Entry& entry,
                                    absl::Span<const AxisSlice> slices) {
  const Layout& whole = *entry.variants[0].layout;
  if (std::ssize(slices) > whole.rank()) {
    return absl::OutOfRangeError(Cat(slices.size(), " slices do not fit shape ", whole.shape()));
  }
  std::vector<IndexRange> ranges;
  Dims shape;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const AxisSlice slice = axis < std::ssize(slices) ? slices[axis] : AxisSlice{};
    if (slice.step == 0) return Invalid("Slice: the step cannot be 0");
    ranges.push_back(ResolveSlice(whole.shape()[axis], slice.start, slice.stop, slice.step));
    shape.push_back(ranges.back().count);
  }
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(whole.dtype(), shape));
  TFMT_ASSIGN_OR_RETURN(const Tensor result, Tensor::Empty(layout));
  for (const Piece& piece : entry.attributes().pieces) {
    TFMT_RETURN_IF_ERROR(CopyPiece(payloads, piece, ranges, result));
  }
  return WithAttributes(entry.attributes(), {result});
}

}  // namespace tfmt
