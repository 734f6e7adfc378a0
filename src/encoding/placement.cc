#include "encoding/placement.h"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "base/arithmetic.h"
#include "base/status.h"
#include "layout/axis_map.h"
#include "layout/intern.h"
#include "layout/map_edit.h"

namespace tfmt {
namespace {

int64_t TilesAlong(int64_t extent, int64_t tile) {
  return tile == kWholeAxis ? std::min<int64_t>(extent, 1) : CeilDiv(extent, tile);
}

absl::Status CheckFilled(const PlanePlacement& placement) {
  const Encoding& encoding = placement.encoding();
  if (encoding.pad) return absl::OkStatus();
  const auto refuse = [&](std::string_view what, int64_t multiple) {
    return Invalid(placement.format.name(), " needs ", what, " to be a multiple of ", multiple,
                   ", but the shape is ", placement.shape);
  };
  if (placement.has_holes())
    return refuse(Cat("axis ", encoding.axes.columns.back()), encoding.least.columns);
  if (placement.size.columns % encoding.least.columns != 0) {
    const std::string_view usual = encoding.axes.empty() ? "the last axis" : "the columns";
    return refuse(encoding.flat ? "the number of elements" : usual, encoding.least.columns);
  }
  if (placement.size.rows % encoding.least.rows == 0) return absl::OkStatus();
  return refuse("the rows", encoding.least.rows);
}

// The axes of a tensor of `rank`, from the outermost in its matrices to the innermost.
std::vector<int> AxesInOrder(const Encoding& encoding, int rank) {
  if (!encoding.axes.empty()) return encoding.axes.InOrder();
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// Whether `map` has the strides of a whole tensor of its shape.
bool HasOrderOfWhole(const IndexMap& map) {
  const std::vector<int> order = AxesInOrder(map.placement->encoding(), map.rank());
  if (std::ssize(order) != map.rank()) return false;
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); stride *= map.shape[*axis++]) {
    if (map.shape[*axis] <= 1) continue;
    const AxisMap own = AxisMap::Of(map, *axis, map.shape[*axis]);
    if (!own.linear() || own.stride() != stride) return false;
  }
  return true;
}

// Adds the tiles of one kind to the end of each row of their plane.
PlanePlacement::Tiles AddTiles(const Encoding& encoding, const Encoding::Tile& tile, Extents size,
                               PlanePlacement::Plane& plane) {
  const Encoding::Plane& array = encoding.planes[tile.plane];
  const Encoding::Tile least = array.rest_rows != 0 ? encoding.RestOf(tile) : tile;
  const Extents count = {TilesAlong(size.rows, least.size.rows),
                         TilesAlong(size.columns, tile.size.columns)};
  const bool by_columns = array.order == Encoding::Order::kByColumns;
  const int64_t before = plane.row_bytes;
  plane.rows = by_columns ? count.columns : count.rows;
  plane.row_bytes += CappedProduct(by_columns ? count.rows : count.columns, least.bytes);
  return {{before, count}, {}};
}

// Sets the steps of the tiles, once their plane has all kinds. With a rest, the rows of the plane
// are those of the smaller tiles, so a row of whole tiles takes several.
void SetSteps(const Encoding& encoding, const Encoding::Tile& tile, Extents size,
              const PlanePlacement::Plane& plane, PlanePlacement::Tiles& tiles) {
  const Encoding::Plane& array = encoding.planes[tile.plane];
  auto& [whole, rest] = tiles;
  whole.steps = array.order == Encoding::Order::kByColumns ? Extents{tile.bytes, plane.row_bytes}
                                                           : Extents{plane.row_bytes, tile.bytes};
  if (array.rest_rows == 0) return;
  const int64_t ratio = tile.size.rows / array.rest_rows;
  const int64_t bytes = tile.bytes / ratio;
  const int64_t before = whole.offset;
  whole.count.rows = size.rows / tile.size.rows;
  whole.offset *= ratio;
  whole.steps.rows *= ratio;
  rest.count = {plane.rows - whole.count.rows * ratio, whole.count.columns};
  rest.offset = whole.count.rows * whole.steps.rows +
                (array.rest_by_columns ? before * rest.count.rows : before);
  rest.steps = array.rest_by_columns ? Extents{bytes, rest.count.rows * bytes}
                                     : Extents{plane.row_bytes, bytes};
}

}  // namespace

absl::StatusOr<PlanePlacement> PlanePlacement::Contiguous(Format format, DimSpan shape) {
  assert(format.is_encoded());
  if (shape.empty()) return Invalid(format.name(), " needs rank 1 or more");
  if (const std::optional<int> rank = format->rank(); rank && *rank != std::ssize(shape))
    return Invalid(format.name(), " needs rank ", *rank, ", but the shape is ", shape);
  const Encoding& encoding = *EncodingOf(format);
  PlanePlacement placement;
  placement.format = format;
  placement.shape.assign(shape.begin(), shape.end());
  const Dims matrices = placement.MatrixShape();
  for (size_t axis = 0; axis < matrices.size(); ++axis) {
    const size_t after = matrices.size() - 1 - axis;
    (after == 0   ? placement.size.columns
     : after == 1 ? placement.size.rows
                  : placement.matrices) *= matrices[axis];
  }
  if (encoding.axes.aligned && placement.size.columns > 0) {
    placement.run = shape[encoding.axes.columns.back()];
    placement.run_pitch = RoundUp(placement.run, encoding.unit.columns);
  }
  TFMT_RETURN_IF_ERROR(CheckFilled(placement));
  const Extents stored = {placement.size.rows, CappedProduct(placement.size.columns / placement.run,
                                                             placement.run_pitch)};
  placement.planes.resize(encoding.planes.size());
  for (const Encoding::Tile& tile : encoding.tiles)
    placement.tiles.push_back(AddTiles(encoding, tile, stored, placement.planes[tile.plane]));
  int64_t end = 0;
  for (Plane& plane : placement.planes) {
    plane.offset = RoundUp(end, kPlaneAlignment);
    end = plane.offset +
          CappedProduct(CappedProduct(placement.matrices, plane.rows), plane.row_bytes);
    if (!InLimit(end) || !InLimit(plane.row_bytes) || !InLimit(stored.columns) ||
        !InLimit(CappedProduct(plane.rows, plane.row_bytes))) {
      return Invalid("shape ", shape, " takes over 2^54 bytes in ", format.name());
    }
  }
  for (size_t i = 0; i < encoding.tiles.size(); ++i) {
    const Encoding::Tile& tile = encoding.tiles[i];
    // An empty matrix has no tile to step to.
    if (stored.rows > 0)
      SetSteps(encoding, tile, stored, placement.planes[tile.plane], placement.tiles[i]);
  }
  return placement;
}

bool PlanePlacement::FillsUnits() const {
  const Extents unit = encoding().unit;
  return size.rows % unit.rows == 0 && size.columns % unit.columns == 0 && !has_holes();
}

Dims PlanePlacement::MatrixShape() const {
  const auto product = [&](const std::vector<int>& axes) {
    int64_t extent = 1;
    for (const int axis : axes) extent *= shape[axis];
    return extent;
  };
  const Encoding::Axes& axes = encoding().axes;
  if (axes.empty() && !encoding().flat) return shape;
  const std::vector<int> order = AxesInOrder(encoding(), static_cast<int>(shape.size()));
  if (encoding().flat) return {product(order)};
  Dims result;
  for (size_t i = 0; i + axes.rows.size() + axes.columns.size() < order.size(); ++i)
    result.push_back(shape[order[i]]);
  result.insert(result.end(), {product(axes.rows), product(axes.columns)});
  return result;
}

int64_t PlanePlacement::SeparableIndices() const {
  const Encoding& own = encoding();
  if (own.flat || shape.size() < 2) return 0;
  if (own.axes.empty() ? shape.size() > 2 : own.axes.InOrder()[0] == 0 && MatrixShape().size() > 2)
    return 1;
  const bool first_is_rows = own.axes.empty() || (matrices == 1 && own.axes.rows == std::vector{0});
  const auto spans_rows = [](const Encoding::Tile& tile) { return tile.size.rows == kWholeAxis; };
  return first_is_rows && std::ranges::none_of(own.tiles, spans_rows) ? own.unit.rows : 0;
}

Dims PlanePlacement::PlaneShape(int plane) const {
  const Encoding::Plane& own = encoding().planes[plane];
  const int64_t columns = planes[plane].row_bytes * 8 / BitWidth(own.dtype);
  Dims result = MatrixShape();
  if (result.size() == 1) return {planes[plane].rows * columns};
  const bool transposed = own.order == Encoding::Order::kColumnMajor;
  result.end()[transposed ? -1 : -2] = planes[plane].rows;
  result.end()[transposed ? -2 : -1] = columns;
  return result;
}

std::pair<int64_t, int64_t> PlanePlacement::ByteRange() const {
  std::pair range = {planes[0].offset, planes[0].offset};
  for (int plane = 0; plane < std::ssize(planes); ++plane) {
    range.first = std::min(range.first, planes[plane].offset);
    range.second = std::max(range.second, planes[plane].offset + PlaneBytes(plane));
  }
  return range;
}

bool PlanePlacement::IsContiguous() const {
  for (int plane = 1; plane < std::ssize(planes); ++plane) {
    const int64_t before =
        planes[plane - 1].offset + RoundUp(PlaneBytes(plane - 1), kPlaneAlignment);
    if (planes[plane].offset != before) return false;
  }
  return true;
}

PlanePlacement PlanePlacement::Shifted(int64_t bytes) const {
  PlanePlacement shifted = *this;
  for (Plane& plane : shifted.planes) plane.offset += bytes;
  return shifted;
}

absl::StatusOr<IndexMap> MapOfWhole(const Encoding& encoding, DimSpan shape) {
  if (encoding.axes.empty()) return RowMajorMap(shape);
  const std::vector<int> order = encoding.axes.InOrder();
  Dims stored;
  std::vector<int> back(order.size());
  for (int i = 0; i < std::ssize(order); ++i) {
    stored.push_back(shape[order[i]]);
    back[order[i]] = i;
  }
  TFMT_ASSIGN_OR_RETURN(const IndexMap map, RowMajorMap(stored));
  return PermuteAxes(map, back);
}

Dims ShapeOfMatrix(const Encoding& encoding, Extents size) {
  if (encoding.axes.empty()) return {size.rows, size.columns};
  Dims shape(encoding.axes.InOrder().size(), 1);
  if (!encoding.axes.rows.empty()) shape[encoding.axes.rows.back()] = size.rows;
  shape[encoding.axes.columns.back()] = size.columns;
  return shape;
}

bool IsWholeTensor(const IndexMap& map) {
  return map.shape == map.placement->shape && HasOrderOfWhole(map);
}

IndexMap Rebased(IndexMap view) {
  const PlanePlacement& old = *view.placement;
  const Encoding& encoding = old.encoding();
  if (!HasOrderOfWhole(view)) return view;
  absl::StatusOr<PlanePlacement> own = PlanePlacement::Contiguous(old.format, view.shape);
  if (!own.ok() || own->run != old.run) return view;
  const int64_t first = view.OffsetOf(Dims(view.rank()));
  const int64_t row = first / old.size.columns;
  // Whether the tiles of a matrix follow each other row by row, or even value by value.
  bool by_rows = own->size.rows % encoding.unit.rows == 0 &&
                 old.size.rows % encoding.unit.rows == 0 && row % encoding.unit.rows == 0;
  bool by_values = own->size.columns % encoding.unit.columns == 0 &&
                   old.size.columns % encoding.unit.columns == 0 &&
                   first % encoding.unit.columns == 0 && encoding.unit.rows == 1 &&
                   encoding.tiles.size() == encoding.planes.size() && !old.has_holes();
  for (const Encoding::Tile& tile : encoding.tiles) {
    by_rows = by_rows && tile.size.rows != kWholeAxis && encoding.planes[tile.plane].by_rows();
    by_values = by_values && by_rows && tile.size.columns != kWholeAxis;
  }
  const bool whole_rows = own->size.columns == old.size.columns && first % old.size.columns == 0;
  const bool whole_matrices = whole_rows && own->size == old.size && row % old.size.rows == 0;
  if (!whole_matrices && !(whole_rows && by_rows) && !by_values) return view;
  for (size_t i = 0; i < encoding.tiles.size(); ++i) {
    const Encoding::Tile& tile = encoding.tiles[i];
    own->planes[tile.plane].offset =
        old.planes[tile.plane].offset +
        (whole_matrices ? row / old.size.rows * old.MatrixBytes(tile.plane)
         : whole_rows   ? row / tile.size.rows * old.tiles[i].whole.steps.rows
                        : first / tile.size.columns * tile.bytes);
  }
  IndexMap map = *MapOfWhole(encoding, view.shape);
  map.placement = std::make_shared<PlanePlacement>(*std::move(own));
  return map;
}

}  // namespace tfmt
