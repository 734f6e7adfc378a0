#include "encoding/placement.h"

#include <algorithm>
#include <cassert>

#include "base/arithmetic.h"
#include "base/status.h"
#include "layout/axis_map.h"
#include "layout/intern.h"

namespace tfmt {
namespace {

int64_t TilesAlong(int64_t extent, int64_t tile) {
  return tile == kWholeAxis ? std::min<int64_t>(extent, 1) : CeilDiv(extent, tile);
}

absl::Status CheckFilled(Format format, DimSpan shape, Extents size) {
  const Encoding& encoding = *EncodingOf(format);
  if (encoding.pad) return absl::OkStatus();
  if (size.columns % encoding.unit.columns != 0) {
    return Invalid(format.name(), " needs ",
                   encoding.flat ? "the number of elements" : "the last axis",
                   " to be a multiple of ", encoding.unit.columns, ", but the shape is ", shape);
  }
  if (size.rows % encoding.unit.rows == 0) return absl::OkStatus();
  return Invalid(format.name(), " needs the rows to be a multiple of ", encoding.unit.rows,
                 ", but the shape is ", shape);
}

bool IsRowMajor(const IndexMap& map) {
  int64_t stride = 1;
  for (int axis = map.rank() - 1; axis >= 0; stride *= map.shape[axis--]) {
    if (map.shape[axis] <= 1) continue;
    const AxisMap own = AxisMap::Of(map, axis, map.shape[axis]);
    if (!own.linear() || own.stride() != stride) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<PlanePlacement> PlanePlacement::Contiguous(Format format, DimSpan shape) {
  assert(format.is_encoded());
  if (shape.empty()) return Invalid(format.name(), " needs rank 1 or more");
  const Encoding& encoding = *EncodingOf(format);
  PlanePlacement placement;
  placement.format = format;
  placement.shape.assign(shape.begin(), shape.end());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const size_t after = encoding.flat ? 0 : shape.size() - 1 - axis;
    (after == 0   ? placement.size.columns
     : after == 1 ? placement.size.rows
                  : placement.matrices) *= shape[axis];
  }
  TFMT_RETURN_IF_ERROR(CheckFilled(format, shape, placement.size));
  placement.planes.resize(encoding.planes.size());
  for (const Encoding::Tile& tile : encoding.tiles) {
    Plane& plane = placement.planes[tile.plane];
    plane.rows = TilesAlong(placement.size.rows, tile.size.rows);
    placement.runs.push_back(
        {plane.row_bytes, TilesAlong(placement.size.columns, tile.size.columns)});
    plane.row_bytes += CappedProduct(placement.runs.back().count, tile.bytes);
  }
  int64_t end = 0;
  for (Plane& plane : placement.planes) {
    plane.offset = RoundUp(end, kPlaneAlignment);
    end = plane.offset + CappedProduct(placement.matrices * plane.rows, plane.row_bytes);
    if (!InLimit(end) || !InLimit(plane.row_bytes)) {
      return Invalid("shape ", shape, " takes over 2^54 bytes in ", format.name());
    }
  }
  return placement;
}

Dims PlanePlacement::PlaneShape(int plane) const {
  const Encoding::Plane& own = encoding().planes[plane];
  const int64_t columns = planes[plane].row_bytes * 8 / BitWidth(own.dtype);
  if (encoding().flat || shape.size() == 1) return {columns};
  Dims result = shape;
  result.end()[own.column_major ? -1 : -2] = planes[plane].rows;
  result.end()[own.column_major ? -2 : -1] = columns;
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

bool IsWholeTensor(const IndexMap& map) {
  return map.shape == map.placement->shape && IsRowMajor(map);
}

IndexMap Rebased(IndexMap view) {
  const PlanePlacement& old = *view.placement;
  const Encoding& encoding = old.encoding();
  if (!IsRowMajor(view)) return view;
  absl::StatusOr<PlanePlacement> own = PlanePlacement::Contiguous(old.format, view.shape);
  if (!own.ok()) return view;
  const int64_t first = view.OffsetOf(Dims(view.rank()));
  const int64_t row = first / old.size.columns;
  // Whether the tiles of a matrix follow each other row by row, or even value by value.
  bool by_rows = own->size.rows % encoding.unit.rows == 0 &&
                 old.size.rows % encoding.unit.rows == 0 && row % encoding.unit.rows == 0;
  bool by_values = own->size.columns % encoding.unit.columns == 0 &&
                   old.size.columns % encoding.unit.columns == 0 &&
                   first % encoding.unit.columns == 0 && encoding.unit.rows == 1 &&
                   encoding.tiles.size() == encoding.planes.size();
  for (const Encoding::Tile& tile : encoding.tiles) {
    by_rows = by_rows && tile.size.rows != kWholeAxis && !encoding.planes[tile.plane].column_major;
    by_values = by_values && by_rows && tile.size.columns != kWholeAxis;
  }
  const bool whole_rows = own->size.columns == old.size.columns && first % old.size.columns == 0;
  const bool whole_matrices = whole_rows && own->size == old.size && row % old.size.rows == 0;
  if (!whole_matrices && !(whole_rows && by_rows) && !by_values) return view;
  for (const Encoding::Tile& tile : encoding.tiles) {
    const PlanePlacement::Plane& plane = old.planes[tile.plane];
    own->planes[tile.plane].offset =
        plane.offset + (whole_matrices ? row / old.size.rows * plane.rows * plane.row_bytes
                        : whole_rows   ? row / tile.size.rows * plane.row_bytes
                                       : first / tile.size.columns * tile.bytes);
  }
  IndexMap map = *RowMajorMap(view.shape);
  map.placement = std::make_shared<PlanePlacement>(*std::move(own));
  return map;
}

}  // namespace tfmt
