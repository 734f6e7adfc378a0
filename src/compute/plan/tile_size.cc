#include "compute/plan/tile_size.h"

#include <algorithm>
#include <numeric>

#include "compute/kernels/prefetch.h"
#include "compute/kernels/sweep.h"
#include "compute/plan/refine.h"
#include "compute/plan/swizzled_move.h"
#include "core/arithmetic.h"

namespace tfmt {
namespace {

// A digit of an operand, counted in indices.
struct RunDigit {
  int axis;
  int64_t stride;
  int64_t first;  // It starts to step once a tile is longer than this,
  int64_t last;   // and is whole once the tile is this long.
};

// An operand's digits in memory order.
using RunDigits = absl::InlinedVector<RunDigit, 8>;

RunDigits DigitsOf(const Space& space, int operand) {
  RunDigits digits;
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
      if (stride != 0) digits.push_back({a, stride, indices(i), indices(i + 1)});
    }
  }
  std::sort(digits.begin(), digits.end(),
            [](const RunDigit& a, const RunDigit& b) { return a.stride < b.stride; });
  return digits;
}

struct TileRun {
  int64_t elements = 1;
  int limiting_axis = -1;  // None if the tile holds all of the operand.
};

TileRun RunInTile(const RunDigits& digits, DimSpan tile) {
  TileRun run;
  for (const RunDigit& digit : digits) {
    run.elements *= CeilDiv(std::min(tile[digit.axis], digit.last), digit.first);
    if (tile[digit.axis] < digit.last) return {run.elements, digit.axis};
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

// Near `extent`, so that the tiles along the axis are even, and no large power of two: lines that
// far apart would compete for one set of the cache.
int64_t EvenExtent(const SpaceAxis& axis, int64_t extent, int64_t granule) {
  for (const AxisMap& map : axis.maps) {
    const int64_t period = PeriodOfBlock(map, map.places.back().value);
    if (extent % period != 0) return extent;
    granule = std::lcm(granule, period);
  }
  if (extent >= axis.padded || extent < 8 * granule) return extent;
  const int64_t granules = CeilDiv(CeilDiv(axis.padded, CeilDiv(axis.padded, extent)), granule);
  return std::min((granules | (granules % 4 == 0 ? 1 : 0)) * granule, axis.padded);
}

// Grows a box from one element.
class BoxGrower {
 public:
  explicit BoxGrower(const Space& space) : space_(space), extents_(space.axes.size(), 1) {
    for (int i = 0; i < space.operands(); ++i) {
      digits_.push_back(space.IsSmall(i) && space.swizzles[i] == nullptr ? RunDigits()
                                                                         : DigitsOf(space, i));
      HoldPeriod(i);
    }
    IncludeReducedRows();
  }

  const Dims& GrowTo(const TileGoal& goal) {
    full_ = 0;
    for (int axis = ShortestRun(goal); axis >= 0; axis = ShortestRun(goal)) Grow(axis, goal);
    // Room may be left: for axes that no operand steps along, or after a block too large to take.
    for (int axis = static_cast<int>(extents_.size()) - 1; axis >= 0; --axis) {
      while (4 * size_ <= goal.elements && (full_ >> axis & 1) == 0) Grow(axis, goal);
    }
    return extents_;
  }

 private:
  void SetExtent(int axis, int64_t extent) {
    size_ = size_ / extents_[axis] * extent;
    extents_[axis] = extent;
  }

  // A swizzle is quick only on whole periods.
  void HoldPeriod(int operand) {
    const int64_t period = std::ssize(PatternOf(space_, operand));
    for (TileRun run = RunInTile(digits_[operand], extents_);
         run.elements < period && run.limiting_axis >= 0;
         run = RunInTile(digits_[operand], extents_)) {
      SetExtent(run.limiting_axis,
                NextExtent(space_.axes[run.limiting_axis], extents_[run.limiting_axis]));
    }
  }

  // A reduction must fold several values for each accumulator that it loads and stores.
  void IncludeReducedRows() {
    constexpr int64_t kRows = 8;
    constexpr int64_t kLongRun = 128;
    const auto source = std::find_if(digits_.begin() + 1, digits_.end(),
                                     [](const RunDigits& d) { return !d.empty(); });
    if (source == digits_.end()) return;
    int64_t run = 1;  // Of values that lie together and go to one accumulator.
    bool kept = false;
    for (const RunDigit& digit : *source) {
      const SpaceAxis& axis = space_.axes[digit.axis];
      const AxisMap& map = axis.maps[0];
      const int64_t last = std::min(digit.last, map.linear() ? axis.extent : map.places[1].value);
      if (map.stride() != 0) {
        kept = true;
      } else if (!kept) {
        run *= CeilDiv(last, digit.first);
        kept = last < digit.last;
      } else if (run < kLongRun) {
        while (extents_[digit.axis] < std::min(last, kRows * digit.first)) {
          SetExtent(digit.axis, NextExtent(axis, extents_[digit.axis]));
        }
        return;
      }
    }
  }

  // The axis that would lengthen the shortest run, or -1.
  int ShortestRun(const TileGoal& goal) const {
    int axis = -1;
    double shortest = 0;
    for (int i = 0; i < space_.operands(); ++i) {
      const TileRun run = RunInTile(digits_[i], extents_);
      if (run.limiting_axis < 0 || (full_ >> run.limiting_axis & 1) != 0) continue;
      auto length = static_cast<double>(run.elements * space_.bits[i]) / 8;
      if (i == 0 && length >= kLineBytes) {
        length = length < static_cast<double>(goal.least_run)
                     ? kLineBytes - 1
                     : std::max<double>(length / goal.destination_weight, kLineBytes);
      }
      if (axis < 0 || length < shortest) {
        axis = run.limiting_axis;
        shortest = length;
      }
    }
    return axis;
  }

  void Grow(int axis, const TileGoal& goal) {
    const int64_t next = NextExtent(space_.axes[axis], extents_[axis]);
    // Taking all of an axis makes runs much longer, which is worth a larger box.
    const int64_t limit =
        next == space_.axes[axis].padded ? goal.most_elements : goal.elements * 3 / 2;
    if (next == extents_[axis] || size_ / extents_[axis] * next > limit) {
      full_ |= uint64_t{1} << axis;
    } else {
      SetExtent(axis, next);
    }
  }

  const Space& space_;
  absl::InlinedVector<RunDigits, 3> digits_;  // None for an operand whose runs do not matter.
  Dims extents_;
  int64_t size_ = 1;
  uint64_t full_ = 0;  // The axes that cannot grow.
};

}  // namespace

TileSizes ChooseTileSizes(const Space& space, const TileGoal& panel, const TileGoal& tile) {
  Dims whole;
  int64_t size = 1;
  for (const SpaceAxis& axis : space.axes) size *= whole.emplace_back(axis.padded);
  if (size <= panel.elements) return {whole, whole};
  BoxGrower grower(space);
  TileSizes sizes = {grower.GrowTo(panel), whole};
  if (size <= tile.elements) return sizes;
  sizes.tile = grower.GrowTo(tile);
  const bool one_panel = sizes.tile == sizes.panel;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    sizes.tile[axis] =
        EvenExtent(space.axes[axis], sizes.tile[axis],
                   one_panel ? kSweepGrain : std::lcm(sizes.panel[axis], kSweepGrain));
  }
  if (one_panel) sizes.panel = sizes.tile;
  return sizes;
}

}  // namespace tfmt
