#include "io/archive/gather.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "layout/map_edit.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

// The steps [first, second) of `range` that fall among the indices [low, high).
std::pair<int64_t, int64_t> StepsWithin(const IndexRange& range, int64_t low, int64_t high) {
  const int64_t size = std::abs(range.step);
  const int64_t near = range.step > 0 ? low - range.first : range.first - high + 1;
  return {std::max<int64_t>(CeilDiv(near, size), 0),
          std::min(CeilDiv(near + high - low, size), range.count)};
}

absl::Status CopyPiece(const PayloadReader& payloads, const Catalog::Piece& piece,
                       absl::Span<const IndexRange> ranges, Tensor to) {
  std::vector<std::pair<int64_t, int64_t>> steps;
  for (int axis = 0; axis < to.rank(); ++axis) {
    const int64_t origin = piece.origin[axis];
    steps.push_back(StepsWithin(ranges[axis], origin, origin + piece.array.layout->shape()[axis]));
    if (steps.back().first >= steps.back().second) return absl::OkStatus();
  }
  TFMT_ASSIGN_OR_RETURN(const PayloadReader::Room room,
                        payloads.Reserve(piece.array.payload, PayloadReader::Use::kPeek));
  TFMT_ASSIGN_OR_RETURN(Tensor from, Tensor::Wrap(*piece.array.layout, room.bytes));
  for (int axis = 0; axis < to.rank(); ++axis) {
    const auto [begin, end] = steps[axis];
    const IndexRange& range = ranges[axis];
    const int64_t start = range.first + range.step * begin - piece.origin[axis];
    TFMT_ASSIGN_OR_RETURN(from, Slice(from, axis, start, {}, range.step));
    TFMT_ASSIGN_OR_RETURN(from, Slice(from, axis, 0, end - begin));
    TFMT_ASSIGN_OR_RETURN(to, Slice(to, axis, begin, end));
  }
  TFMT_RETURN_IF_ERROR(payloads.Fill(piece.array.payload, room, from));
  return Reorder(from, to);
}

}  // namespace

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
  for (const Catalog::Piece& piece : entry.attributes().pieces) {
    TFMT_RETURN_IF_ERROR(CopyPiece(payloads, piece, ranges, result));
  }
  return result;
}

}  // namespace tfmt
