#include "compute/tile_size.h"

#include <algorithm>
#include <numeric>

#include "compute/kernels/step.h"
#include "compute/prefetch.h"
#include "compute/refine.h"
#include "core/arithmetic.h"

namespace tfmt {
namespace {

// A digit of an operand, counted in indices.
struct Link {
  int axis;
  int64_t stride;
  int64_t first;  // It starts to step once a tile is longer than this,
  int64_t last;   // and is whole once the tile is this long.
};

// An operand's digits in memory order.
using Chain = absl::InlinedVector<Link, 8>;

Chain ChainOf(const Space& space, int operand) {
  Chain chain;
  for (int a = 0; a < std::ssize(space.axes); ++a) {
    const SpaceAxis& axis = space.axes[a];
    const AxisMap& map = axis.maps[operand];
    const int64_t extent = operand == 0 ? axis.padded : axis.extent;
    const auto indices = [&](size_t i) {
      if (i == map.places.size()) return extent;
      return std::min(extent, CeilDiv(map.places[i].value, std::abs(map.window.step)));
    };
    for (size_t i = 0; i < map.places.size(); ++i) {
      const int64_t stride = std::abs(map.places[i].stride);
      if (stride != 0) chain.push_back({a, stride, indices(i), indices(i + 1)});
    }
  }
  std::sort(chain.begin(), chain.end(),
            [](const Link& a, const Link& b) { return a.stride < b.stride; });
  return chain;
}

struct Run {
  int64_t elements = 1;
  int limiting_axis = -1;  // None if the tile holds all of the operand.
};

Run RunInTile(const Chain& chain, DimSpan tile) {
  Run run;
  for (const Link& link : chain) {
    run.elements *= CeilDiv(std::min(tile[link.axis], link.last), link.first);
    if (tile[link.axis] < link.last) return {run.elements, link.axis};
  }
  return run;
}

// The next larger extent that divides, or is a multiple of, the blocks on this axis.
int64_t NextExtent(const SpaceAxis& axis, int64_t extent) {
  int64_t nearest = kMaxElements;
  for (const AxisMap& map : axis.maps) {
    for (size_t i = 1; i < map.places.size(); ++i) {
      const int64_t period = PeriodOfBlock(map, map.places[i].value);
      if (extent % period != 0) nearest = std::min(nearest, period);
    }
  }
  const int64_t missing = nearest / std::gcd(nearest, extent);
  constexpr int64_t kLargestFactor = 31;
  int64_t factor = 2;
  while (factor <= kLargestFactor && missing % factor != 0) ++factor;
  const int64_t next = extent * (factor <= kLargestFactor ? factor : 2);
  // Taking a little more is better than leaving a sliver.
  return 2 * axis.padded <= 3 * next ? axis.padded : next;
}

// Near `extent`, so that the tiles along the axis are even, and no large power of two: lines of a
// buffer that far apart would compete for one set of the cache.
int64_t EvenExtent(const SpaceAxis& axis, int64_t extent, int64_t granule) {
  for (const AxisMap& map : axis.maps) {
    const int64_t period = PeriodOfBlock(map, map.places.back().value);
    if (extent % period != 0) return extent;
    granule = std::lcm(granule, period);
  }
  if (extent >= axis.padded || extent < 8 * granule) return extent;
  const int64_t granules = CeilDiv(CeilDiv(axis.padded, CeilDiv(axis.padded, extent)), granule);
  return (granules | (granules % 4 == 0 ? 1 : 0)) * granule;
}

}  // namespace

Dims ChooseTileSize(const Space& space, const TileGoal& goal) {
  const int64_t elements = goal.elements;
  Dims tile;
  int64_t size = 1;
  for (const SpaceAxis& axis : space.axes) size *= tile.emplace_back(axis.padded);
  if (size <= elements) return tile;

  tile.assign(tile.size(), 1);
  size = 1;
  absl::InlinedVector<Chain, 3> chains;
  for (int i = 0; i < space.operands(); ++i) chains.push_back(ChainOf(space, i));
  uint64_t full = 0;  // The axes that cannot grow.
  const auto grow = [&](int axis) {
    const int64_t next = NextExtent(space.axes[axis], tile[axis]);
    const int64_t grown = size / tile[axis] * next;
    // Taking all of an axis makes runs much longer, which is worth a larger tile.
    const int64_t limit = next == space.axes[axis].padded ? goal.most_elements : elements * 3 / 2;
    if (next == tile[axis] || grown > limit) {
      full |= uint64_t{1} << axis;
    } else {
      size = grown;
      tile[axis] = next;
    }
  };
  // Lengthen the shortest run, again and again.
  while (true) {
    int axis = -1;
    double shortest = 0;
    for (int i = 0; i < space.operands(); ++i) {
      const Run run = RunInTile(chains[i], tile);
      if (run.limiting_axis < 0 || (full >> run.limiting_axis & 1) != 0) continue;
      auto length = static_cast<double>(run.elements * space.bits[i]) / 8;
      if (i == 0 && length >= kLineBytes) length /= goal.destination_weight;
      if (axis < 0 || length < shortest) {
        axis = run.limiting_axis;
        shortest = length;
      }
    }
    if (axis < 0) break;
    grow(axis);
  }
  // Room may be left: for axes that no operand steps along, or after a block too large to take.
  for (int axis = static_cast<int>(tile.size()) - 1; axis >= 0; --axis) {
    while (4 * size <= elements && (full >> axis & 1) == 0) grow(axis);
  }
  const int64_t narrowest = *std::min_element(space.bits.begin(), space.bits.end());
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    const int64_t granule = std::max(8 * kLineBytes / narrowest, kStepGrain);
    tile[axis] =
        std::min(EvenExtent(space.axes[axis], tile[axis], granule), space.axes[axis].padded);
  }
  return tile;
}

}  // namespace tfmt
