#include "layout/axis_map.h"

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <vector>

#include "encoding/placement.h"

namespace tfmt {
namespace {

void FoldConstantOuterDigits(AxisMap& axis, int64_t count) {
  while (true) {
    const Place top = axis.places.back();
    const int64_t first = axis.Position(0) / top.value;
    const int64_t last = axis.Position(count - 1) / top.value;
    axis.base += std::min(first, last) * top.stride;
    axis.window.origin -= std::min(first, last) * top.value;
    if (first != last || axis.linear()) return;
    axis.places.pop_back();
  }
}

// A step of whole blocks never changes the digit inside the block.
void FoldConstantInnerDigits(AxisMap& axis) {
  while (!axis.linear() && axis.window.step % axis.places[1].value == 0) {
    const int64_t size = axis.places[1].value;
    axis.base += axis.window.origin % size * axis.stride();
    axis.window = {axis.window.origin / size, axis.window.step / size};
    axis.places.erase(axis.places.begin());
    for (Place& place : axis.places) place.value /= size;
  }
}

std::pair<int64_t, int64_t> AxisRange(const AxisMap& axis, int64_t count) {
  if (axis.linear()) return std::minmax({axis.At(0), axis.At(count - 1)});
  const Place top = axis.places.back();
  constexpr int64_t kLongestWalk = 4096;
  const bool whole_blocks = axis.window == Window{} && count % top.value == 0;
  if (!whole_blocks && std::min(count, top.value) <= kLongestWalk) {
    // Offsets repeat, shifted, every `top.value` indices, so the extremes are near the ends.
    std::pair range = {axis.At(0), axis.At(0)};
    for (int64_t i = 0; i < std::min(count, top.value); ++i) {
      range = std::minmax({range.first, range.second, axis.At(i), axis.At(count - 1 - i)});
    }
    return range;
  }
  std::pair range = {axis.base, axis.base};
  const int64_t last = std::max(axis.Position(0), axis.Position(count - 1));
  for (size_t i = 0; i < axis.places.size(); ++i) {
    const Place& place = axis.places[i];
    const int64_t highest = i + 1 < axis.places.size() ? axis.places[i + 1].value - 1 : last;
    const int64_t reach = highest / place.value * place.stride;
    (reach < 0 ? range.first : range.second) += reach;
  }
  return range;
}

bool SameAxis(const AxisMap& a, const AxisMap& b, int64_t count) {
  if (a.window == b.window && a.places == b.places) return true;
  // Different forms agree only by chance, which a short axis lets us check.
  constexpr int64_t kLongestWalk = 64;
  if (count > kLongestWalk) return false;
  for (int64_t i = 1; i < count; ++i) {
    if (a.At(i) - a.At(0) != b.At(i) - b.At(0)) return false;
  }
  return true;
}

// True if each digit steps further than all finer ones reach together.
bool DigitsNest(const IndexMap& map, DimSpan counts) {
  absl::InlinedVector<std::pair<int64_t, int64_t>, 12> digits;  // Stride, highest value.
  for (int a = 0; a < map.rank(); ++a) {
    if (counts[a] == 1) continue;
    const AxisMap axis = AxisMap::Of(map, a, counts[a]);
    int64_t highest = std::max(axis.Position(0), axis.Position(counts[a] - 1));
    for (auto place = axis.places.rbegin(); place != axis.places.rend(); ++place) {
      digits.emplace_back(std::abs(place->stride), highest / place->value);
      highest = place->value - 1;
    }
  }
  std::sort(digits.begin(), digits.end());
  int64_t reach = 0;
  for (const auto& [stride, highest] : digits) {
    if (stride <= reach) return false;
    reach += stride * highest;
  }
  return true;
}

// Like SamePlanes, but two formats count as one if their descriptions mean the same.
bool SamePlanesByAnyName(const PlanePlacement* a, const PlanePlacement* b) {
  if (a == nullptr || b == nullptr || a->format == b->format) return SamePlanes(a, b);
  if (a->tiles != b->tiles || a->planes.size() != b->planes.size()) return false;
  PlanePlacement renamed = *b;
  renamed.format = a->format;
  return SamePlanes(a, &renamed) && SameMeaning(a->encoding(), b->encoding());
}

}  // namespace

AxisMap AxisMap::Of(const IndexMap& map, int axis, int64_t count) {
  AxisMap result;
  result.places.clear();
  int64_t value = 1;
  int64_t continuing_stride = 0;
  for (auto digit = map.digits.rbegin(); digit != map.digits.rend(); ++digit) {
    if (digit->axis != axis || digit->size <= 1) continue;
    if (result.places.empty() || digit->stride != continuing_stride) {
      result.places.push_back({value, digit->stride});
    }
    value *= digit->size;
    continuing_stride = digit->stride * digit->size;
  }
  if (result.places.empty() || count == 0) return {};
  result.window = map.windows[axis];
  if (count == 1) return {.base = result.At(0), .window = {}};
  if (!result.linear()) {
    FoldConstantOuterDigits(result, count);
    FoldConstantInnerDigits(result);
  }
  if (result.linear()) {
    result.base = result.At(0);
    result.places[0].stride *= result.window.step;
    result.window = {};
  }
  return result;
}

std::pair<int64_t, int64_t> OffsetRange(const IndexMap& map, DimSpan counts) {
  assert(std::count(counts.begin(), counts.end(), 0) == 0);
  std::pair range = {map.offset, map.offset + 1};
  for (int axis = 0; axis < map.rank(); ++axis) {
    const auto [low, high] = AxisRange(AxisMap::Of(map, axis, counts[axis]), counts[axis]);
    range.first += low;
    range.second += high;
  }
  return range;
}

bool SameAddresses(const IndexMap& a, const IndexMap& b, DimSpan counts, int from_axis) {
  if (std::find(counts.begin() + from_axis, counts.end(), 0) != counts.end()) return true;
  if (a.swizzle != b.swizzle || !SamePlanesByAnyName(a.placement.get(), b.placement.get()))
    return false;
  // Neither a swizzle nor an encoding keeps distances, so the first elements must be the same too.
  if (const Dims first(a.rank());
      (a.swizzle != nullptr || a.placement != nullptr) && a.OffsetOf(first) != b.OffsetOf(first)) {
    return false;
  }
  for (int axis = from_axis; axis < a.rank(); ++axis) {
    const int64_t count = counts[axis];
    if (!SameAxis(AxisMap::Of(a, axis, count), AxisMap::Of(b, axis, count), count)) return false;
  }
  return true;
}

Overlap SelfOverlap(const IndexMap& map, DimSpan counts) {
  int64_t count = 1;
  for (const int64_t extent : counts) count *= extent;
  if (count <= 1 || DigitsNest(map, counts)) return Overlap::kNo;
  const auto [low, high] = OffsetRange(map, counts);
  if (count > high - low) return Overlap::kYes;
  if (count > int64_t{1} << 26) return Overlap::kUnknown;
  std::vector<int64_t> offsets;
  offsets.reserve(count);
  Dims index(counts.size());
  do {
    offsets.push_back(map.OffsetOf(index));
  } while (NextIndex(index, counts));
  std::sort(offsets.begin(), offsets.end());
  const bool distinct = std::adjacent_find(offsets.begin(), offsets.end()) == offsets.end();
  return distinct ? Overlap::kNo : Overlap::kYes;
}

bool NextIndex(Dims& index, DimSpan shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace tfmt
