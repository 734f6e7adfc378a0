#include "cpu/fields/planes.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "cpu/plan/tuning.h"
#include "layout/axis_map.h"

namespace tfmt {
namespace {

// How many of `most` runs of `length`, from index `first` and `pitch` apart, make one rectangle. It
// is 0 if a run leaves its row.
int64_t RunsInRect(const Planes* planes, int64_t first, int64_t length, int64_t pitch,
                   int64_t most) {
  if (planes == nullptr) return most;
  const auto [rows, columns] = planes->size;
  if (first % columns + length > columns) return 0;
  if (pitch == columns) return std::min(most, rows - first / columns % rows);
  return planes->rows_are_apart && pitch > 0 && pitch % columns == 0 ? most : 1;
}

int64_t LeftInRow(const Planes* planes, int64_t index) {
  return planes == nullptr ? kMaxElements : planes->size.columns - index % planes->size.columns;
}

struct SteppingAxis {
  int64_t stride;
  int64_t extent;
};
using SteppingAxes = absl::InlinedVector<SteppingAxis, 4>;

// Removes the axes that go on from `span` indices without a gap, and returns how far they reach.
// Clears `regular` if one goes on from a span that is no multiple of `unit`.
int64_t TakeDenseAxes(SteppingAxes& axes, int64_t span, int64_t unit, int64_t whole,
                      bool& regular) {
  for (bool first = true;; first = false) {
    auto* next = std::ranges::find(axes, span, &SteppingAxis::stride);
    if (next == axes.end()) return span;
    regular = regular && (first || span % unit == 0 || span % whole == 0);
    span *= next->extent;
    axes.erase(next);
  }
}

}  // namespace

Planes::Planes(const FieldPlan& plan, const Layout& layout, void* buffer)
    : plan(&plan),
      placement(layout.map().placement.get()),
      buffer(static_cast<uint8_t*>(buffer)),
      size(placement->size),
      matrices(placement->matrices) {
  const int64_t unit_rows = encoding().unit.rows;
  const bool rows_follow = !plan.transposed && !plan.Spans(&Extents::rows);
  rows_are_apart = rows_follow && unit_rows == 1 && !placement->has_holes();
  if (rows_follow && size.rows % unit_rows == 0) size.rows *= std::exchange(matrices, 1);
}

FieldGrid Planes::Grid() const {
  // A transposed plane needs this many rows to be used in whole cache lines.
  constexpr int64_t kTransposedRows = 128;
  constexpr int64_t kLeastColumns = 256;
  // With groups, each panel computes the terms of whole rows. That must be a small part of its
  // work.
  constexpr int64_t kColumnsPerGroup = 8;
  const int64_t groups = encoding().groups < 0 ? 0 : size.columns / GroupSize(encoding());
  const int64_t values = CurrentTuning().tile_traffic / (plan->transposed ? 1 : 4);
  const int64_t columns = std::max(std::min(kLeastColumns, values), kColumnsPerGroup * groups);
  // If several axes make a row, only whole rows are sure to be rectangles of whole tiles.
  Extents unit = encoding().unit;
  if (encoding().axes.columns.size() > 1) unit.columns = size.columns;
  // If several axes make the rows, only whole matrices are sure to have all rows of a cell.
  const auto joins_rows = [](const Encoding::Field& field) { return field.cell.rows > 1; };
  if (encoding().axes.rows.size() > 1 && std::ranges::any_of(encoding().fields, joins_rows))
    unit.rows = placement->size.rows;
  const auto [low, high] = placement->ByteRange();
  return {.size = size,
          .unit = unit,
          .least = {plan->transposed ? kTransposedRows : 1, columns},
          .tile_values = values,
          .bits = std::min<int64_t>(CeilDiv(8 * (high - low), matrices * Area(size)), 32)};
}

Rect Planes::RectAt(int64_t index, Extents count) const {
  const int64_t row = index / size.columns;
  return {row / size.rows, {row % size.rows, index % size.columns}, count};
}

void ForEachRect(const ValueRuns& runs, const Planes* from, const Planes* to,
                 absl::FunctionRef<void(Offsets first, Extents size, Offsets pitch)> visit) {
  const auto together = [&](Offsets first, int64_t length, Offsets pitch, int64_t most) {
    return std::min(RunsInRect(from, first.from, length, pitch.from, most),
                    RunsInRect(to, first.to, length, pitch.to, most));
  };
  const Offsets pitch = {runs.rows.from, runs.rows.to};
  for (int64_t run = 0; run < runs.rows.size;) {
    const Offsets start = {runs.first.from + run * pitch.from, runs.first.to + run * pitch.to};
    if (const int64_t count = together(start, runs.length, pitch, runs.rows.size - run)) {
      visit(start, {count, runs.length}, pitch);
      run += count;
      continue;
    }
    for (int64_t done = 0; done < runs.length;) {
      const Offsets first = {start.from + done, start.to + done};
      const int64_t left = runs.length - done;
      const int64_t width = std::min({left, LeftInRow(from, first.from), LeftInRow(to, first.to)});
      const int64_t count = together(first, width, {width, width}, left / width);
      visit(first, {count, width}, {width, width});
      done += count * width;
    }
    ++run;
  }
}

Coverage Coverage::Of(const Layout& view, const Planes& planes) {
  SteppingAxes axes;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t extent = view.shape()[axis];
    if (extent == 1) continue;
    const AxisMap map = AxisMap::Of(view.map(), axis, extent);
    if (!map.linear()) return {};
    axes.push_back({map.stride(), extent});
  }
  const auto [rows, columns] = planes.size;
  const int64_t matrix = rows * columns;
  const Extents unit = planes.encoding().unit;
  const int64_t unit_of_rows = unit.rows * columns;
  const Extents first = planes.RectAt(view.offset(), {}).first;
  bool regular = true;
  Coverage coverage;

  const int64_t run = TakeDenseAxes(axes, 1, unit.columns, columns, regular);
  coverage.whole_rows = first.columns == 0 && run % columns == 0;
  const bool by_columns = first.columns % unit.columns == 0 && run % unit.columns == 0 &&
                          first.columns + run <= columns && !planes.plan->Spans(&Extents::columns);
  const int64_t reach =
      coverage.whole_rows ? run : TakeDenseAxes(axes, columns, unit_of_rows, matrix, regular);
  coverage.whole_columns = first.rows == 0 && reach % matrix == 0 &&
                           (coverage.whole_rows || first.columns + run <= columns);
  const bool rows_fit = rows % unit.rows == 0;
  const bool by_rows = first.rows % unit.rows == 0 && reach % unit_of_rows == 0 && rows_fit;

  const auto keeps_tiles = [&](const SteppingAxis& axis) {
    return axis.stride % matrix == 0 || (axis.stride % unit_of_rows == 0 && rows_fit);
  };
  coverage.whole_tiles = regular && (coverage.whole_rows || by_columns) &&
                         (coverage.whole_columns || by_rows) &&
                         std::ranges::all_of(axes, keeps_tiles);
  return coverage;
}

}  // namespace tfmt
