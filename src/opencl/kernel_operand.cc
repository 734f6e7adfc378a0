#include "opencl/kernel_operand.h"

#include <algorithm>

#include "base/text.h"
#include "encoding/placement.h"
#include "layout/axis_map.h"
#include "layout/map_edit.h"

namespace tfmt::opencl {
namespace {

bool StepAsOne(const IndexMap& map, int outer, int inner) {
  const AxisMap a = AxisMap::Of(map, outer, map.shape[outer]);
  const AxisMap b = AxisMap::Of(map, inner, map.shape[inner]);
  // The rows and columns of an encoding stay apart, since its fields are found by them.
  return map.placement == nullptr && a.linear() && b.linear() &&
         a.stride() == b.stride() * map.shape[inner];
}

// Leaves `outer` with one index, and gives all of the steps to `inner`.
void MergeInto(IndexMap& map, int outer, int inner) {
  const AxisMap own = AxisMap::Of(map, inner, map.shape[inner]);
  const int64_t size = map.shape[outer] * map.shape[inner];
  map.offset += own.base;
  for (Digit& digit : map.digits) {
    if (digit.axis == inner) digit = {inner, 1, 0};
  }
  map.digits.push_back({inner, size, own.stride()});
  map.windows[inner] = {};
  map.shape[inner] = size;
  map.shape[outer] = 1;
}

}  // namespace

void KernelOperand::AppendKey(std::string& key) const {
  key += Cat(" ", dtype, map.shape, map.offset,
             Dims{addressing.pitch, addressing.row, addressing.channel, addressing.aligned});
  for (const Window& window : map.windows) key += Cat("w", window.origin, ",", window.step);
  for (const Digit& digit : map.digits) key += Cat(Dims{digit.axis, digit.size, digit.stride});
  for (const XorTerm& term : map.xor_terms())
    key += Cat("x", Dims{term.bits, term.source, term.target});
  if (map.placement == nullptr) return;
  // Formats are never freed, so the address names the encoding for good.
  key += Cat("e", reinterpret_cast<uintptr_t>(&map.placement->encoding()), map.placement->shape);
  for (const PlanePlacement::Plane& plane : map.placement->planes) key += Cat("p", plane.offset);
}

void MergeAxes(std::vector<KernelOperand>& operands, Dims& extents) {
  if (extents.empty()) {
    for (KernelOperand& operand : operands) InsertAxis(operand.map, 0, 1);
    extents = {1};
  }
  const Dims& shape = operands[0].map.shape;
  const auto can_merge = [&](int axis) { return shape[axis] > 1 && shape[axis] == extents[axis]; };
  const int rank = operands[0].map.rank();
  for (int inner = rank - 1; inner >= 0; --inner) {
    for (int outer = 0; outer < rank; ++outer) {
      const auto agrees = [&](const KernelOperand& own) {
        return StepAsOne(own.map, outer, inner);
      };
      if (outer == inner || !can_merge(outer) || !can_merge(inner) ||
          !std::ranges::all_of(operands, agrees)) {
        continue;
      }
      for (KernelOperand& operand : operands) MergeInto(operand.map, outer, inner);
      extents[inner] = shape[inner];
      extents[outer] = 1;
      outer = -1;  // An axis that was passed may now follow on.
    }
  }
}

std::optional<int> PixelAxis(const IndexMap& map, DimSpan extents) {
  std::optional<int> found;
  int64_t base = map.offset;
  for (int axis = 0; axis < map.rank(); ++axis) {
    const AxisMap own = AxisMap::Of(map, axis, extents[axis]);
    base += own.base;
    const bool has_lanes = own.stride() == 1 && own.window.step == 1 &&
                           own.window.origin % 4 == 0 && extents[axis] % 4 == 0 && !found;
    if (has_lanes) found = axis;
    for (size_t i = has_lanes ? 1 : 0; i < own.places.size(); ++i) {
      if (own.places[i].stride % 4 != 0 || (has_lanes && own.places[i].value % 4 != 0)) return {};
    }
  }
  return base % 4 == 0 ? found : std::nullopt;
}

}  // namespace tfmt::opencl
