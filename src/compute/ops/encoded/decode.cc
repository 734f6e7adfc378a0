// Decoding any view into any tensor. A rectangle goes straight into rows of floats. Anything else
// is halved until its values fit a buffer, from which the engine then reorders them.

#include <algorithm>
#include <cassert>

#include "compute/kernels/move.h"
#include "compute/ops/encoded/encoded.h"
#include "compute/ops/encoded/formula.h"
#include "compute/ops/encoded/walk.h"
#include "compute/plan/tuning.h"
#include "core/axis_map.h"
#include "core/map_edit.h"
#include "core/status.h"
#include "tfmt/expr.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

absl::Status DecodeRect(const Tiles& tiles, const Rect& rect, const ValueArray& out) {
  Walk walk(tiles, rect);
  if (ByteCodeField(tiles.encoding()) == nullptr || tiles.encoding().groups >= 0)
    walk.SetBytesPerValue(2);
  return walk.Run([&](const Rect& area, absl::Span<const Rect> regions, Scratch& scratch) {
    const Band band(tiles, area, scratch.band);
    absl::Status status = band.Load();
    for (size_t i = 0; i < regions.size() && status.ok(); ++i) {
      scratch.region.Reset();
      const Rect part = Intersection(regions[i], rect);
      ValueArray own = out;
      own.first += (part.first.rows - rect.first.rows) * out.pitch +
                   (part.first.columns - rect.first.columns) * BitWidth(out.dtype) / 8;
      Prefetcher idle;
      Upcoming upcoming;
      upcoming.Add(band, regions[i]);
      status = DecodeCells(tiles.encoding(), band.ReadAll(regions[i], true, idle, scratch.region),
                           regions[i], part, own, upcoming.During(Area(part.size)), scratch.region);
    }
    if (out.stream) FinishStreaming();
    return status;
  });
}

// `destination` as the rows of a rectangle of `size`, if it is that.
std::optional<ValueArray> AsRows(const Tensor& destination, Extents size) {
  const Layout& layout = destination.layout();
  const DType dtype = layout.dtype();
  if ((dtype != DType::kF32 && dtype != DType::kF16 && dtype != DType::kBF16) ||
      layout.map().swizzle != nullptr) {
    return std::nullopt;
  }
  const absl::StatusOr<Tensor> matrix =
      Reshape(destination, {size.rows, size.columns}, Copying::kNever);
  if (!matrix.ok()) return std::nullopt;
  const AxisMap rows = AxisMap::Of(matrix->layout().map(), 0, size.rows);
  const AxisMap columns = AxisMap::Of(matrix->layout().map(), 1, size.columns);
  if (!rows.linear() || !columns.linear() || (size.columns > 1 && columns.stride() != 1))
    return std::nullopt;
  return ValueArray{static_cast<uint8_t*>(destination.data()), rows.stride() * BitWidth(dtype) / 8,
                    dtype};
}

class ViewDecoder {
 public:
  ViewDecoder(const Tensor& source, bool stream) : tiles_(source), stream_(stream) {}

  // Slicing a Tensor could give it a placement of its own, so the view is kept as a map.
  absl::Status Run(const IndexMap& view, const Tensor& destination) {
    const std::optional<Rect> rect = AsRect(view, tiles_);
    if (std::optional<ValueArray> rows = rect ? AsRows(destination, rect->size) : std::nullopt) {
      rows->stream = stream_;
      return DecodeRect(tiles_, *rect, *rows);
    }
    const auto [low, high] = OffsetRange(view, view.shape);
    // A batch that is cut into its matrices may need no buffer.
    const int64_t matrix = Area(tiles_.size());
    const bool in_one_matrix = low / matrix == (high - 1) / matrix;
    const int64_t room = (tiles_.has_column_major_plane() ? 4 : 2) * CurrentTuning().tile_traffic;
    const int axis = WidestAxis(view);
    if (axis < 0 || (in_one_matrix && high - low <= room))
      return ThroughBuffer(view, low, high, destination);
    const int64_t extent = view.shape[axis];
    for (const auto& [start, stop] : {std::pair(int64_t{0}, extent / 2), {extent / 2, extent}}) {
      IndexMap part = view;
      SliceAxis(part, axis, start, stop - start, 1);
      TFMT_ASSIGN_OR_RETURN(const Tensor to, Slice(destination, axis, start, stop));
      TFMT_RETURN_IF_ERROR(Run(part, to));
    }
    return absl::OkStatus();
  }

 private:
  // The axis along which the view reaches furthest, or -1 if it is one value.
  static int WidestAxis(const IndexMap& view) {
    std::pair<int64_t, int> widest = {0, -1};
    for (int axis = 0; axis < view.rank(); ++axis) {
      Dims counts(view.rank(), 1);
      counts[axis] = view.shape[axis];
      const auto [low, high] = OffsetRange(view, counts);
      if (high - low > 1) widest = std::max(widest, {high - low, axis});
    }
    return widest.second;
  }

  // The rectangle around a view whose indices are from `low` up to `high`.
  Rect Around(IndexMap view, int64_t low, int64_t high) const {
    const auto [rows, columns] = tiles_.size();
    Rect rect = {low / columns / rows,
                 {low / columns % rows, 0},
                 {(high - 1) / columns - low / columns + 1, columns}};
    // Whole rows taken from the strides leave each index in its column.
    for (Digit& digit : view.digits) digit.stride %= columns;
    const auto [left, right] =
        rect.size.rows == 1 ? std::pair(low, high) : OffsetRange(view, view.shape);
    if (left >= 0 && left / columns == (right - 1) / columns) {
      rect.first.columns = left % columns;
      rect.size.columns = right - left;
    }
    return rect;
  }

  absl::Status ThroughBuffer(IndexMap view, int64_t low, int64_t high, const Tensor& destination) {
    const Rect rect = Around(view, low, high);
    const int64_t columns = tiles_.size().columns;
    const int64_t bytes = ((rect.size.rows - 1) * columns + rect.size.columns) * sizeof(float);
    if (buffer_.size_bytes < bytes) {
      TFMT_ASSIGN_OR_RETURN(buffer_, Storage::Allocate(bytes));
    }
    TFMT_RETURN_IF_ERROR(DecodeRect(
        tiles_, rect,
        {reinterpret_cast<uint8_t*>(buffer_.data), columns * int64_t{sizeof(float)}, DType::kF32}));
    view.placement = nullptr;
    view.offset -= low - low % columns + rect.first.columns;
    TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::FromMap(DType::kF32, view, {}, false));
    TFMT_ASSIGN_OR_RETURN(const Tensor values, Tensor::Wrap(layout, buffer_));
    return Reorder(values, destination);
  }

  Tiles tiles_;
  bool stream_;
  Storage buffer_;
};

}  // namespace

absl::Status DecodeTensor(const Tensor& source, const Tensor& destination) {
  assert(source.shape() == destination.shape() && source.layout().element_count() > 0);
  const Layout& layout = destination.layout();
  // A slice does not own the padding around it.
  if (layout.owns_padding() && (layout.padded_element_count() != layout.element_count() ||
                                (layout.is_contiguous() && !layout.is_dense()))) {
    TFMT_RETURN_IF_ERROR(Fill(destination, 0));
  }
  const bool stream =
      layout.element_count() * (BitWidth(layout.dtype()) + 4) / 8 > CurrentTuning().stream_traffic;
  return ViewDecoder(source, stream).Run(source.layout().map(), destination);
}

absl::StatusOr<Tensor> Decoded(const Tensor& source) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kF32, source.shape()));
  TFMT_ASSIGN_OR_RETURN(Tensor values, Tensor::Empty(layout));
  TFMT_RETURN_IF_ERROR(Reorder(source, values));
  return values;
}

}  // namespace tfmt
