#include "layout/map_edit.h"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "base/arithmetic.h"
#include "layout/axis_map.h"

namespace tfmt {
namespace {

Digit& OutermostDigit(IndexMap& map, int axis) {
  return *std::find_if(map.digits.begin(), map.digits.end(),
                       [&](const Digit& digit) { return digit.axis == axis; });
}

// How many positions one step of the outermost digit covers.
int64_t BlockSize(const IndexMap& map, int axis) {
  int64_t size = 0;
  for (const Digit& digit : map.digits) {
    if (digit.axis == axis) size = size == 0 ? 1 : size * digit.size;
  }
  return size;
}

void EraseDigits(IndexMap& map, int axis) {
  const auto of_axis = [&](const Digit& digit) { return digit.axis == axis; };
  map.digits.erase(std::remove_if(map.digits.begin(), map.digits.end(), of_axis), map.digits.end());
}

// Replaces the digits of `axis` with one, where the outermost stood.
void MakeLinear(IndexMap& map, int axis, int64_t extent, int64_t stride) {
  const auto at = &OutermostDigit(map, axis) - map.digits.data();
  EraseDigits(map, axis);
  map.digits.insert(map.digits.begin() + at, {axis, extent, stride});
  map.shape[axis] = extent;
  map.windows[axis] = {};
}

bool IsSimple(IndexMap& map, int axis) {
  return BlockSize(map, axis) == 1 && map.windows[axis] == Window{} &&
         OutermostDigit(map, axis).size == map.shape[axis];
}

// A run of the flat index with a constant stride. Its extent counts elements; if it is a whole
// padded or windowed axis of the source, `axis` names it, and it cannot be cut or joined.
struct Factor {
  int64_t extent;
  int64_t stride;
  int axis = -1;
};

// Splits the flat index into factors, inner to outer, and moves constant parts into `offset`.
absl::InlinedVector<Factor, 12> Factorize(const IndexMap& map, bool keep_padding, int64_t& offset) {
  const Dims padded = map.PaddedShape();
  absl::InlinedVector<Factor, 12> factors;
  for (int a = map.rank() - 1; a >= 0; --a) {
    const int64_t extent = map.shape[a];
    const AxisMap axis = AxisMap::Of(map, a, extent);
    if (axis.window != Window{} || extent % axis.places.back().value != 0 ||
        (keep_padding && extent > 1 && padded[a] != extent)) {
      factors.push_back({extent, 0, a});
      continue;
    }
    offset += axis.base;
    for (size_t i = 0; i < axis.places.size() && extent > 1; ++i) {
      const int64_t end = i + 1 < axis.places.size() ? axis.places[i + 1].value : extent;
      const Factor next = {end / axis.places[i].value, axis.places[i].stride};
      Factor* last = factors.empty() ? nullptr : &factors.back();
      if (last != nullptr && last->axis < 0 && last->stride * last->extent == next.stride) {
        last->extent *= next.extent;
      } else {
        factors.push_back(next);
      }
    }
  }
  return factors;
}

std::optional<IndexMap> Refactor(const IndexMap& map, DimSpan shape, bool keep_padding) {
  IndexMap result;
  result.shape.assign(shape.begin(), shape.end());
  result.windows.resize(shape.size());
  result.offset = map.offset;
  result.swizzle = map.swizzle;
  result.placement = map.placement;
  auto factors = Factorize(map, keep_padding, result.offset);
  auto factor = factors.begin();
  absl::InlinedVector<Digit, 12> outer;  // Each axis's outermost digit, last axis first.
  absl::InlinedVector<Digit, 12> inner;  // The others, least significant first.
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    const size_t before = inner.size();
    for (int64_t left = shape[axis]; left > 1;) {
      if (factor->axis >= 0) {
        // It can only be a whole axis again.
        if (factor->extent != shape[axis] || left != shape[axis]) return std::nullopt;
        for (auto digit = map.digits.rbegin(); digit != map.digits.rend(); ++digit) {
          if (digit->axis == factor->axis) inner.push_back({axis, digit->size, digit->stride});
        }
        result.windows[axis] = map.windows[(factor++)->axis];
        break;
      }
      const int64_t size = std::min(left, factor->extent);
      if (left % size != 0 || factor->extent % size != 0) return std::nullopt;
      inner.push_back({axis, size, factor->stride});
      left /= size;
      *factor = {factor->extent / size, factor->stride * size};
      if (factor->extent == 1) ++factor;
    }
    if (inner.size() == before) {
      inner.push_back({axis, 1, outer.empty() ? 1 : outer.back().stride * outer.back().size});
    }
    outer.push_back(inner.back());
    inner.pop_back();
  }
  // List the digits in memory order, where that keeps each axis's digits in order of significance.
  const auto coarser = [](const Digit& a, const Digit& b) {
    return std::abs(a.stride) > std::abs(b.stride);
  };
  std::stable_sort(outer.rbegin(), outer.rend(), coarser);
  result.digits.assign(outer.rbegin(), outer.rend());
  const auto blocks = std::ssize(result.digits);
  for (auto digit = inner.rbegin(); digit != inner.rend(); ++digit) {
    auto at = result.digits.end();
    while (at != result.digits.begin() + blocks && at[-1].axis != digit->axis &&
           coarser(*digit, at[-1])) {
      --at;
    }
    result.digits.insert(at, *digit);
  }
  return result;
}

}  // namespace

IndexRange ResolveSlice(int64_t extent, std::optional<int64_t> start, std::optional<int64_t> stop,
                        int64_t step) {
  assert(step != 0);
  step = std::clamp(step, -kMaxElements, kMaxElements);
  const int64_t shift = step < 0 ? 1 : 0;
  const auto clamped = [&](int64_t bound) {
    return std::clamp(bound < 0 ? bound + extent : bound, -shift, extent - shift);
  };
  const int64_t first = start ? clamped(*start) : step > 0 ? 0 : extent - 1;
  const int64_t end = stop ? clamped(*stop) : step > 0 ? extent : -1;
  const int64_t distance = std::max<int64_t>(step > 0 ? end - first : first - end, 0);
  return {first, CeilDiv(distance, std::abs(step)), step};
}

void SliceAxis(IndexMap& map, int axis, int64_t start, int64_t count, int64_t step) {
  assert(axis >= 0 && axis < map.rank() && count >= 0 && step != 0);
  Window& window = map.windows[axis];
  window.origin = count == 0 ? 0 : window.origin + window.step * start;
  window.step = count <= 1 ? 1 : window.step * step;
  map.shape[axis] = count;
  // Whole blocks before the window go into the offset, and those after it are dropped.
  Digit& outer = OutermostDigit(map, axis);
  const int64_t block = BlockSize(map, axis);
  const int64_t last = window.origin + window.step * std::max<int64_t>(count - 1, 0);
  const int64_t skipped = std::min(window.origin, last) / block;
  outer.size = count == 0 ? 0 : std::max(window.origin, last) / block - skipped + 1;
  map.offset += skipped * outer.stride;
  window.origin -= skipped * block;
  if (window == Window{}) return;
  const AxisMap simplest = AxisMap::Of(map, axis, count);
  if (!simplest.linear()) return;
  map.offset += simplest.base;
  MakeLinear(map, axis, count, simplest.stride());
}

void RemoveAxis(IndexMap& map, int axis, int64_t index) {
  assert(axis >= 0 && axis < map.rank());
  map.offset += AxisMap::Of(map, axis, map.shape[axis]).At(index);
  EraseDigits(map, axis);
  for (Digit& digit : map.digits) digit.axis -= digit.axis > axis ? 1 : 0;
  map.shape.erase(map.shape.begin() + axis);
  map.windows.erase(map.windows.begin() + axis);
}

void InsertAxis(IndexMap& map, int axis, int64_t extent) {
  assert(axis >= 0 && axis <= map.rank());
  // Listed where a row-major layout would have it, which keeps a tag's spelling natural.
  const auto at = axis == 0 ? 0 : &OutermostDigit(map, axis - 1) - map.digits.data() + 1;
  for (Digit& digit : map.digits) digit.axis += digit.axis >= axis ? 1 : 0;
  map.digits.insert(map.digits.begin() + at, {axis, extent, 0});
  map.shape.insert(map.shape.begin() + axis, extent);
  map.windows.insert(map.windows.begin() + axis, Window{});
}

IndexMap PermuteAxes(const IndexMap& map, absl::Span<const int> order) {
  assert(std::ssize(order) == map.rank());
  IndexMap result = map;
  absl::InlinedVector<int, 8> new_axis(order.size());
  for (int axis = 0; axis < map.rank(); ++axis) {
    result.shape[axis] = map.shape[order[axis]];
    result.windows[axis] = map.windows[order[axis]];
    new_axis[order[axis]] = axis;
  }
  for (Digit& digit : result.digits) digit.axis = new_axis[digit.axis];
  return result;
}

std::optional<IndexMap> BroadcastMap(const IndexMap& map, DimSpan shape) {
  if (shape.size() < map.shape.size()) return std::nullopt;
  IndexMap result = map;
  while (result.shape.size() < shape.size()) InsertAxis(result, 0, 1);
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (result.shape[axis] == shape[axis]) continue;
    if (result.shape[axis] != 1) return std::nullopt;
    result.offset += AxisMap::Of(result, axis, 1).base;
    MakeLinear(result, axis, shape[axis], 0);
  }
  return result;
}

std::optional<IndexMap> ReshapeMap(const IndexMap& map, DimSpan shape) {
  std::optional<IndexMap> padded = Refactor(map, shape, true);
  return padded ? padded : Refactor(map, shape, false);
}

void SimplifyAxis(IndexMap& map, int axis) {
  const int64_t extent = map.shape[axis];
  const AxisMap simplest = AxisMap::Of(map, axis, extent);
  EraseDigits(map, axis);
  int64_t end = extent == 0 ? 0 : std::max(simplest.Position(0), simplest.Position(extent - 1)) + 1;
  for (auto place = simplest.places.rbegin(); place != simplest.places.rend(); ++place) {
    map.digits.push_back({axis, CeilDiv(end, place->value), place->stride});
    end = place->value;
  }
  map.windows[axis] = simplest.window;
  map.offset += simplest.base;
}

int CollapseAxes(IndexMap& map, int begin, int end) {
  for (int axis = end - 1; axis >= begin && end - begin > 1; --axis) {
    if (map.shape[axis] != 1 || !IsSimple(map, axis)) continue;
    RemoveAxis(map, axis, 0);
    --end;
  }
  const bool empty = std::find(map.shape.begin(), map.shape.end(), 0) != map.shape.end();
  for (int axis = end - 2; axis >= begin; --axis) {
    if (!IsSimple(map, axis) || !IsSimple(map, axis + 1)) continue;
    Digit& inner = OutermostDigit(map, axis + 1);
    if (!empty && OutermostDigit(map, axis).stride != inner.stride * inner.size) continue;
    inner.size = map.shape[axis + 1] *= map.shape[axis];
    RemoveAxis(map, axis, 0);
    --end;
  }
  return end;
}

}  // namespace tfmt
