#include "compute/ops/encoded/walk.h"

#include <algorithm>
#include <mutex>

#include "compute/plan/tuning.h"
#include "compute/run/threads.h"
#include "core/arithmetic.h"
#include "core/axis_map.h"
#include "core/map_edit.h"
#include "core/status.h"

namespace tfmt {
namespace {

// Where to cut the last axis of a view that is one run of values, so that the first part is a
// rectangle.
absl::StatusOr<int64_t> CutInRow(absl::Span<const EncodedView> views) {
  const int last = views[0].map.rank() - 1;
  int64_t cut = views[0].map.shape[last];
  for (const auto& [map, tiles] : views) {
    const AxisMap axis = AxisMap::Of(map, last, map.shape[last]);
    if (axis.stride() != 1 || axis.window.step != 1) {
      return absl::FailedPreconditionError(
          Cat("its values are not in the order of the blocks of ", tiles->format().name()));
    }
    const int64_t columns = tiles->size().columns;
    cut = std::min(cut, columns - map.OffsetOf(Dims(map.rank())) % columns);
    if (!axis.linear())
      cut = std::min(cut, axis.places[1].value - axis.window.origin % axis.places[1].value);
  }
  return cut;
}

// The largest multiple of `unit` up to `wanted`, but at least one.
int64_t WholeUnits(int64_t wanted, int64_t unit) {
  return std::max<int64_t>(wanted / unit, 1) * unit;
}

}  // namespace

std::optional<Rect> AsRect(const IndexMap& view, const Tiles& tiles) {
  const auto [rows, columns] = tiles.size();
  Rect rect;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    const int64_t extent = view.shape[axis];
    if (extent == 1) continue;
    const AxisMap along = AxisMap::Of(view, axis, extent);
    if (!along.linear()) return std::nullopt;
    if (rect.size.rows == 1 && along.stride() == rect.size.columns && along.stride() < columns) {
      rect.size.columns *= extent;
    } else if (along.stride() == rect.size.rows * columns) {
      rect.size.rows *= extent;
    } else {
      return std::nullopt;
    }
  }
  const int64_t first = view.OffsetOf(Dims(view.rank()));
  rect.matrix = first / columns / rows;
  rect.first = {first / columns % rows, first % columns};
  const bool fits = rect.End(&Extents::rows) <= rows && rect.End(&Extents::columns) <= columns;
  return fits ? std::optional(rect) : std::nullopt;
}

absl::Status ForEachRect(absl::Span<const EncodedView> views,
                         absl::FunctionRef<absl::Status(absl::Span<const Rect>)> visit) {
  // The second part of each cut is taken by this loop, so a long view needs no deep recursion.
  for (absl::InlinedVector<EncodedView, 2> rest(views.begin(), views.end());;) {
    absl::InlinedVector<Rect, 2> rects;
    for (const auto& [map, tiles] : rest) {
      const std::optional<Rect> rect = AsRect(map, *tiles);
      if (rect && (rects.empty() || rect->size == rects[0].size)) rects.push_back(*rect);
    }
    if (rects.size() == rest.size()) return visit(rects);
    const Dims shape = rest[0].map.shape;
    const auto longer = [](int64_t extent) { return extent > 1; };
    const int axis =
        static_cast<int>(std::find_if(shape.begin(), shape.end(), longer) - shape.begin());
    int64_t cut = shape[axis] / 2;
    if (axis == std::ssize(shape) - 1) {
      TFMT_ASSIGN_OR_RETURN(cut, CutInRow(rest));
    }
    absl::InlinedVector<EncodedView, 2> part = rest;
    for (EncodedView& view : part) SliceAxis(view.map, axis, 0, cut, 1);
    TFMT_RETURN_IF_ERROR(ForEachRect(part, visit));
    for (EncodedView& view : rest) SliceAxis(view.map, axis, cut, shape[axis] - cut, 1);
  }
}

Walk::Walk(const Tiles& tiles, const Rect& rect)
    : tiles_(tiles),
      rect_(rect),
      unit_(tiles.encoding().unit),
      transposes_(tiles.has_column_major_plane()) {
  if (tiles.encoding().groups >= 0) SpanWhole(&Extents::columns);
}

void Walk::AlsoFor(const Tiles& other) {
  const Extents both = Finest(unit_, other.encoding().unit);
  if (CappedProduct(both.rows, both.columns) <= kMaxUnitValues) unit_ = both;
  transposes_ = transposes_ || other.has_column_major_plane();
  if (other.encoding().groups >= 0) SpanWhole(&Extents::columns);
}

void Walk::PlanForWriting() {
  serial_ = tiles_.Spans(&Extents::rows);
  whole_rows_in_a_band_ = tiles_.Spans(&Extents::columns);
}

absl::Status Walk::Run(
    absl::FunctionRef<absl::Status(const Rect& band, absl::Span<const Rect> regions, Scratch&)>
        work) const {
  // Enough rows for a transposed plane to be used in whole cache lines.
  constexpr int64_t kTransposedRows = 128;
  constexpr int64_t kRegionsInABand = 4;
  Rect rect = rect_;
  for (const auto axis : kBothAxes) {
    if (whole_.*axis != 0)
      std::tie(rect.first.*axis, rect.size.*axis) = std::pair(0, tiles_.size().*axis);
  }
  const Rect area = Cover(rect, tiles_.encoding().unit);
  const int64_t values = CurrentTuning().tile_traffic / 2 / bytes_per_value_;
  Extents region = area.size;
  if (whole_.rows == 0)
    region.rows = std::min(region.rows, WholeUnits(values / region.columns, unit_.rows));
  if (whole_.columns == 0) {
    // Equal parts, so that no region is much shorter than the others.
    const int64_t parts = CeilDiv(region.columns, WholeUnits(values / region.rows, unit_.columns));
    region.columns = RoundUp(CeilDiv(region.columns, parts), unit_.columns);
  }
  Extents band = {region.rows,
                  whole_rows_in_a_band_ ? area.size.columns : kRegionsInABand * region.columns};
  band.rows *= transposes_ ? CeilDiv(kTransposedRows, region.rows)
                           : CeilDiv(kRegionsInABand, CeilDiv(area.size.columns, region.columns));
  const std::vector<Rect> bands = Split(area, band);
  std::mutex mutex;
  std::pair<int64_t, absl::Status> first_failure = {INT64_MAX, absl::OkStatus()};
  ParallelRanges(std::ssize(bands), serial_ ? 0 : Area(area.size) * 2,
                 [&](int64_t begin, int64_t end) {
                   Scratch scratch;
                   for (int64_t i = begin; i < end; ++i) {
                     scratch.band.Reset();
                     const absl::Status status = work(bands[i], Split(bands[i], region), scratch);
                     if (status.ok()) continue;
                     const std::lock_guard lock(mutex);
                     if (i < first_failure.first) first_failure = {i, status};
                     return;
                   }
                 });
  return first_failure.second;
}

}  // namespace tfmt
