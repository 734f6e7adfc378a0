#include "cpu/plan/field_sizes.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace tfmt {
namespace {

// What the fields ask of one axis of the space.
struct AxisNeeds {
  int64_t extent;
  int64_t unit = 1;
  int64_t least = 1;
  int64_t stride = kMaxElements;  // The least that an operand with fields has.
};

// After how many steps along the axis the operand is at the same place in a `box` again.
int64_t StepsPerBox(const SpaceAxis& axis, int operand, Extents matrix, Extents box) {
  const AxisMap& map = axis.maps[operand];
  if (!map.linear()) return operand == 0 ? axis.extent : 1;
  const int64_t stride = std::abs(map.stride());
  const int64_t reach = CappedProduct(stride, axis.extent);
  const int64_t matrix_values = matrix.rows * matrix.columns;
  if (stride == 0 || stride >= matrix_values) return 1;
  const bool rows_join = box.rows == 1 && matrix.columns % box.columns == 0;
  const bool along_row = stride < matrix.columns && (reach <= matrix.columns || rows_join);
  int64_t period = along_row ? box.columns : std::min(box.rows, matrix.rows) * matrix.columns;
  if (operand == 0 && reach > matrix_values && matrix.rows % box.rows != 0) period = matrix_values;
  return period / std::gcd(period, stride);
}

AxisNeeds NeedsOf(const Space& space, const SpaceAxis& axis) {
  AxisNeeds needs = {axis.padded};
  for (int i = 0; i < space.operands(); ++i) {
    if (space.RowLength(i) == 0) continue;
    const FieldGrid& grid = space.grids[i];
    const int64_t unit = StepsPerBox(axis, i, grid.size, grid.unit);
    // The destination comes first, and is the only one whose unit must be kept.
    const int64_t common = CappedProduct(needs.unit / std::gcd(needs.unit, unit), unit);
    if (needs.unit == 1 || common <= kMaxUnitValues / kLongestSkip) needs.unit = common;
    needs.least = std::max({needs.least, unit, StepsPerBox(axis, i, grid.size, grid.least)});
    if (const int64_t stride = std::abs(axis.maps[i].stride()); stride > 0)
      needs.stride = std::min(needs.stride, stride);
  }
  needs.least = RoundUp(needs.least, needs.unit);
  return needs;
}

// The values that a port handles for a box of `size`, with those that it skips.
int64_t ValuesHandled(absl::Span<const AxisNeeds> needs, DimSpan size) {
  int64_t values = 1;
  int64_t step = kMaxElements;
  for (size_t a = 0; a < needs.size(); ++a) {
    values = CappedProduct(values, size[a]);
    step = std::min(step, needs[a].stride);
  }
  return step <= kLongestSkip ? CappedProduct(values, step) : values;
}

// Rounds `size` to the needs, and then halves or doubles axes until it has about `values`.
Dims FitBox(absl::Span<const AxisNeeds> needs, Dims size, int64_t values) {
  const auto set = [&](size_t a, int64_t wanted) {
    size[a] = std::min(RoundUp(std::max(wanted, needs[a].least), needs[a].unit), needs[a].extent);
  };
  Dims order(needs.size());
  std::iota(order.begin(), order.end(), 0);
  for (const int64_t a : order) set(a, size[a]);
  const auto spare = [&](int64_t a) { return size[a] / needs[a].least; };
  while (!order.empty() && ValuesHandled(needs, size) > 2 * values) {
    const int64_t a = std::ranges::max(order, {}, spare);
    if (spare(a) < 2) break;
    set(a, size[a] / 2);
  }
  std::ranges::stable_sort(order, {}, [&](int64_t a) { return needs[a].stride; });
  for (const int64_t a : order) {
    while (size[a] < needs[a].extent && ValuesHandled(needs, size) <= values / 2)
      set(a, 2 * size[a]);
  }
  return size;
}

}  // namespace

TileSizes FitToFields(const Space& space, TileSizes sizes) {
  if (space.grids.empty()) return sizes;
  absl::InlinedVector<AxisNeeds, 6> needs;
  for (const SpaceAxis& axis : space.axes) needs.push_back(NeedsOf(space, axis));
  const int64_t values = std::ranges::max(space.grids, {}, &FieldGrid::tile_values).tile_values;
  sizes.tile = FitBox(needs, sizes.tile, values);
  if (space.RowLength(0) > 0) return {.panel = sizes.tile, .tile = sizes.tile};
  const int64_t panel_values =
      std::accumulate(sizes.panel.begin(), sizes.panel.end(), int64_t{1}, CappedProduct);
  // A call to a port costs as much as decoding a few thousand values.
  sizes.panel = FitBox(needs, sizes.panel, std::max(panel_values, values / 2));
  for (size_t a = 0; a < needs.size(); ++a)
    sizes.panel[a] = std::min(sizes.panel[a], sizes.tile[a]);
  return sizes;
}

}  // namespace tfmt
