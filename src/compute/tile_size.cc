#include "compute/tile_size.h"

#include <algorithm>
#include <numeric>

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

}  // namespace

Dims ChooseTileSize(const Space& space, int64_t elements, double destination_weight) {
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
    if (next == tile[axis] || 2 * grown > 3 * elements) {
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
      const double length =
          static_cast<double>(run.elements * space.bits[i]) / (i == 0 ? destination_weight : 1);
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
  return tile;
}

}  // namespace tfmt
