#include "cpu/plan/space.h"

#include <algorithm>
#include <cassert>

#include "base/arithmetic.h"

namespace tfmt {
namespace {

bool StepsAsOne(const SpaceAxis& outer, const SpaceAxis& inner) {
  if (outer.padded != outer.extent || inner.padded != inner.extent) return false;
  for (size_t i = 0; i < outer.maps.size(); ++i) {
    if (!outer.maps[i].linear() || !inner.maps[i].linear() ||
        outer.maps[i].stride() != inner.maps[i].stride() * inner.extent) {
      return false;
    }
  }
  return true;
}

// Whether `outer` goes from row to row of an operand with fields, or from matrix to matrix, and
// `inner` does not. Blocks have rows and columns, so such axes stay apart.
bool CrossesMatrixEdge(const Space& space, const SpaceAxis& outer, const SpaceAxis& inner) {
  for (int i = 0; i < space.operands(); ++i) {
    if (space.RowLength(i) == 0) continue;
    const auto [rows, columns] = space.grids[i].size;
    for (const int64_t edge : {columns, rows * columns}) {
      if (outer.maps[i].stride() % edge == 0 && inner.maps[i].stride() % edge != 0) return true;
    }
  }
  return false;
}

bool FuseOnePair(Space& space) {
  std::vector<SpaceAxis>& axes = space.axes;
  for (auto outer = axes.begin(); outer != axes.end(); ++outer) {
    for (SpaceAxis& inner : axes) {
      if (&inner == &*outer || !StepsAsOne(*outer, inner)) continue;
      if (CrossesMatrixEdge(space, *outer, inner)) continue;
      inner.padded = inner.extent *= outer->extent;
      axes.erase(outer);
      return true;
    }
  }
  return false;
}

}  // namespace

int64_t Space::Distinct(int operand) const {
  int64_t elements = 1;
  for (const SpaceAxis& axis : axes) {
    const AxisMap& map = axis.maps[operand];
    const int64_t extent = operand == 0 ? axis.padded : axis.extent;
    elements *= map.stride() != 0 ? extent
                : map.linear()    ? 1
                                  : CeilDiv(extent, map.places[1].value);
  }
  return elements;
}

bool Space::IsSmall(int operand) const {
  int64_t elements = 1;
  for (const SpaceAxis& axis : axes) elements *= axis.extent;
  constexpr int64_t kManyUses = 8;
  return Distinct(operand) <= elements / kManyUses;
}

Space MakeSpace(absl::Span<const Operand> operands, DimSpan padded) {
  assert(std::all_of(operands.begin(), operands.end(), [&](const Operand& operand) {
    return operand.map->shape == operands[0].map->shape;
  }));
  assert(std::count(operands[0].map->shape.begin(), operands[0].map->shape.end(), 0) == 0);
  Space space;
  for (const Operand& operand : operands) {
    space.first.push_back(operand.map->offset);
    space.bits.push_back(operand.bits);
    space.swizzles.push_back(operand.map->swizzle);
    if (operand.grid == nullptr) continue;
    space.grids.resize(operands.size());
    space.grids[space.operands() - 1] = *operand.grid;
  }
  space.axes.reserve(padded.size());
  for (int a = 0; a < std::ssize(padded); ++a) {
    SpaceAxis& axis = space.axes.emplace_back();
    axis.extent = operands[0].map->shape[a];
    axis.padded = padded[a];
    for (int i = 0; i < space.operands(); ++i) {
      AxisMap map = AxisMap::Of(*operands[i].map, a, i == 0 ? axis.padded : axis.extent);
      const int64_t first = map.At(0);
      space.first[i] += first;
      map.base -= first;
      axis.maps.push_back(std::move(map));
    }
    if (axis.padded <= 1) space.axes.pop_back();
  }
  while (FuseOnePair(space)) {
  }
  return space;
}

}  // namespace tfmt
