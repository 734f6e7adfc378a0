#include "interop/opencl/index_code.h"

#include <algorithm>

#include "core/axis_map.h"
#include "core/text.h"

namespace tfmt::opencl {

Walk::Walk(const Layout& destination)
    : destination_(destination), extents_(destination.map().shape) {
  const IndexMap& map = destination.map();
  if (std::ranges::count(map.shape, 0) > 0) {
    items_ = 0;
    return;
  }
  if (destination.owns_padding()) {
    Dims place = extents_ = map.PaddedShape();
    for (const Digit& digit : map.digits)
      loops_.push_back({digit.axis, digit.size, place[digit.axis] /= digit.size, digit.stride});
  } else {
    for (int axis = 0; axis < map.rank(); ++axis)
      loops_.push_back(
          {axis, map.shape[axis], 1, AxisMap::Of(map, axis, map.shape[axis]).stride()});
  }
  std::erase_if(loops_, [](const Loop& loop) { return loop.size == 1; });
  std::stable_sort(loops_.begin(), loops_.end(), [](const Loop& a, const Loop& b) {
    return std::abs(a.stride) < std::abs(b.stride);
  });
  if (destination.owns_padding() && !loops_.empty() && loops_[0].stride == 1 &&
      loops_[0].place == 1 && loops_[0].size % 4 == 0) {
    lane_axis_ = loops_[0].axis;
    loops_[0] = {lane_axis_, loops_[0].size / 4, 4, 4};
    whole_pixels_ =
        map.offset % 4 == 0 && std::all_of(loops_.begin(), loops_.end(),
                                           [](const Loop& loop) { return loop.stride % 4 == 0; });
  }
  for (const Loop& loop : loops_) items_ *= loop.size;
}

// Indices are unsigned, which makes division cheap. Negative terms wrap around to the right sum.
std::string Walk::Positions() const {
  std::string code;
  std::vector<std::string> sums(extents_.size(), "0");
  for (size_t i = 0; i < loops_.size(); ++i) {
    const Loop& loop = loops_[i];
    code += i + 1 == loops_.size() ? Cat("  const Index d", i, " = item;\n")
                                   : Cat("  const Index d", i, " = item % ", loop.size,
                                         "; item /= ", loop.size, ";\n");
    sums[loop.axis] += Cat(" + d", i, " * ", loop.place);
  }
  for (size_t axis = 0; axis < sums.size(); ++axis)
    code += Cat("  const Index p", axis, " = ", sums[axis], ";\n");
  return code;
}

std::string Walk::PositionOf(int axis, std::string_view lane) const {
  return axis == lane_axis_ ? Cat("p", axis, " + ", lane) : Cat("p", axis);
}

std::string Walk::Indices(std::string_view lane) const {
  std::string code;
  for (int axis = 0; axis < destination_.rank(); ++axis) {
    const int64_t extent = destination_.shape()[axis];
    const std::string position = PositionOf(axis, lane);
    code +=
        Cat("    const Index i", axis, " = ",
            extents_[axis] > extent ? Cat("min((Index)(", position, "), (Index)", extent - 1, ")")
                                    : position,
            ";\n");
  }
  return code;
}

std::string Walk::IsElement(std::string_view lane) const {
  std::string code = "1";
  for (int axis = 0; axis < destination_.rank(); ++axis) {
    if (extents_[axis] > destination_.shape()[axis])
      code += Cat(" && ", PositionOf(axis, lane), " < ", destination_.shape()[axis]);
  }
  return code;
}

std::string Walk::DestinationOffset() const {
  if (!destination_.owns_padding()) return OffsetCode(destination_.map());
  std::string code = Cat("(Index)(", destination_.map().offset);
  for (size_t i = 0; i < loops_.size(); ++i) code += Cat(" + d", i, " * (Index)", loops_[i].stride);
  return code + ")";
}

bool Walk::SharesPixels(const IndexMap& map) const {
  int64_t base = map.offset;
  for (int axis = 0; axis < map.rank() && lane_axis_ >= 0; ++axis) {
    const AxisMap own = AxisMap::Of(map, axis, map.shape[axis]);
    base += own.base;
    for (const Place& place : own.places) {
      const bool is_lane = axis == lane_axis_ && place.value == 1;
      if (is_lane ? place.stride != 1 || own.window.step != 1 || own.window.origin % 4 != 0
                  : place.stride % 4 != 0 || (axis == lane_axis_ && place.value % 4 != 0)) {
        return false;
      }
    }
  }
  return lane_axis_ >= 0 && base % 4 == 0;
}

std::string OffsetCode(const IndexMap& map) {
  int64_t base = map.offset;
  std::string terms;
  for (int axis = 0; axis < map.rank(); ++axis) {
    const AxisMap own = AxisMap::Of(map, axis, map.shape[axis]);
    base += own.base;
    const std::string position =
        own.window == Window{}
            ? Cat("i", axis)
            : Cat("((Index)", own.window.origin, " + (Index)", own.window.step, " * i", axis, ")");
    for (size_t i = 0; i < own.places.size(); ++i) {
      const Place& place = own.places[i];
      if (place.stride == 0) continue;
      terms +=
          Cat(" + ", position, i + 1 < own.places.size() ? Cat(" % ", own.places[i + 1].value) : "",
              place.value > 1 ? Cat(" / ", place.value) : "", " * (Index)", place.stride);
    }
  }
  return Cat("(Index)((Index)", base, terms, ")");
}

}  // namespace tfmt::opencl
