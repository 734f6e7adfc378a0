#include "cpu/plan/tile_size.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "cpu/kernels/prefetch.h"
#include "cpu/kernels/sweep.h"
#include "cpu/plan/refine.h"
#include "cpu/plan/swizzled_move.h"
#include "cpu/plan/tuning.h"

namespace tfmt {
namespace {

struct TileGoal {
  double size;       // As a multiple of the tuning's traffic.
  double most_size;  // For a box that takes a whole axis by growing past `size`.
  // Once the destination's runs have `least_run` bytes, they should be this many times as long as
  // the inputs'.
  double destination_weight;
  int64_t least_run = kLineBytes;
};

struct TileGoals {
  TileGoal panel;
  TileGoal tile;
  double largest_panel = 0;  // The size up to which a panel doubles to get its `least_run`.
};

// Of the candidates that were timed on random cases, none beat these by more than the noise.
// Folds and loaders of fields write little or in order, so reading gets the long runs.
constexpr TileGoals kMostlyReading = {.panel = {1, 2, 0.5}, .tile = {1, 3, 0.25}};
// Within the cache, a store to a line that is missing holds up all later stores.
constexpr TileGoals kCached = {.panel = kMostlyReading.panel, .tile = {2, 6, 2}};
// A few streamed lines at a time are enough, and small panels mix reading and writing well.
constexpr TileGoals kStreamed = {.panel = {0.5, 1, 1, 4 * kLineBytes},
                                 .tile = {1, 2, 0.25, 4 * kLineBytes}};
// With several inputs, each needs runs as long as a reorder's one input has.
constexpr TileGoals kStreamedFromSeveral = {.panel = kStreamed.panel,
                                            .tile = {2, 4, 0.25, 4 * kLineBytes}};
// Joining a seam costs as much as streaming several lines, so runs must be longer.
constexpr TileGoals kStreamedWithSeams = {.panel = {0.5, 1, 1, 16 * kLineBytes},
                                          .tile = {2, 4, 0.25, 16 * kLineBytes},
                                          .largest_panel = 2};

const TileGoals& GoalsFor(const Space& space, const PassPolicy& policy, int large_operands) {
  if (!policy.stream) return policy.fold || !space.grids.empty() ? kMostlyReading : kCached;
  if (policy.has_seams) return kStreamedWithSeams;
  return large_operands > 2 ? kStreamedFromSeveral : kStreamed;
}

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
  constexpr int64_t kFewestGranules = 8;
  if (extent >= axis.padded || extent < kFewestGranules * granule) return extent;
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

  // A size of 1 is `unit` elements.
  const Dims& GrowTo(const TileGoal& goal, double unit) {
    // A box may pass its goal by this much, and is grown further while it is this many times
    // smaller.
    constexpr double kOvershoot = 1.5;
    constexpr double kFarSmaller = 4;
    const auto grow = [&](int axis) {
      Grow(axis, kOvershoot * goal.size * unit, goal.most_size * unit);
    };
    full_ = 0;
    for (int axis = ShortestRun(goal); axis >= 0; axis = ShortestRun(goal)) grow(axis);
    // Room may be left: for axes that no operand steps along, or after a block too large to take.
    for (int axis = static_cast<int>(extents_.size()) - 1; axis >= 0; --axis) {
      while (kFarSmaller * size_ <= goal.size * unit && (full_ >> axis & 1) == 0) grow(axis);
    }
    return extents_;
  }

  // In bytes, or very long if it is all of the destination.
  int64_t DestinationRun() const {
    const TileRun run = RunInTile(digits_[0], extents_);
    return run.limiting_axis < 0 ? kMaxElements : run.elements * space_.bits[0] / 8;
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

  void Grow(int axis, double most, double most_with_whole_axis) {
    const int64_t next = NextExtent(space_.axes[axis], extents_[axis]);
    // Taking all of an axis makes runs much longer, which is worth a larger box.
    const double limit = next == space_.axes[axis].padded ? most_with_whole_axis : most;
    if (next == extents_[axis] || static_cast<double>(size_) / extents_[axis] * next > limit) {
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

// The units are the elements of a size of 1.
TileSizes GrowBoxes(const Space& space, const TileGoals& goals, double panel_unit,
                    double tile_unit) {
  Dims whole;
  double size = 1;
  for (const SpaceAxis& axis : space.axes) size *= whole.emplace_back(axis.padded);
  if (size <= goals.panel.size * panel_unit) return {whole, whole};
  BoxGrower grower(space);
  TileSizes sizes = {grower.GrowTo(goals.panel, panel_unit), whole};
  for (double times = 2; times * goals.panel.size <= goals.largest_panel &&
                         grower.DestinationRun() < goals.panel.least_run;
       times *= 2) {
    sizes.panel = grower.GrowTo(goals.panel, times * panel_unit);
  }
  // Threads take whole tiles, so a small pass keeps several.
  if (size <= tile_unit) return sizes;
  constexpr double kFewestTiles = 4;
  sizes.tile = grower.GrowTo(goals.tile, std::clamp(size / (kFewestTiles * goals.tile.size),
                                                    tile_unit / goals.tile.size, tile_unit));
  const bool one_panel = sizes.tile == sizes.panel;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    sizes.tile[axis] =
        EvenExtent(space.axes[axis], sizes.tile[axis],
                   one_panel ? kSweepGrain : std::lcm(sizes.panel[axis], kSweepGrain));
  }
  if (one_panel) sizes.panel = sizes.tile;
  return sizes;
}

}  // namespace

bool HasSkewedRows(const Space& space) {
  constexpr int64_t kShortRow = 16 * kLineBytes;  // A panel takes several such rows as one run.
  return std::any_of(space.axes.begin(), space.axes.end(), [&](const SpaceAxis& axis) {
    const int64_t bytes = std::abs(axis.maps[0].places.back().stride) * space.bits[0] / 8;
    return bytes > kShortRow && bytes % kLineBytes != 0;
  });
}

TileSizes ChooseTileSizes(const Space& space, const PassPolicy& policy, int64_t scratch_bytes) {
  int64_t bits = 0;
  int large = 0;
  for (int i = 0; i < space.operands(); ++i) {
    if (space.IsSmall(i)) continue;
    bits += space.bits[i];
    ++large;
  }
  // With very many operands, the cache matters less than the cost of each call.
  constexpr int64_t kMostBits = 1024;
  const auto elements = [](int64_t traffic, int64_t bits_each) {
    return static_cast<double>(
        std::max<int64_t>(8 * traffic / std::clamp(bits_each, int64_t{8}, +kMostBits), 1));
  };
  const Tuning& tuning = CurrentTuning();
  return GrowBoxes(space, GoalsFor(space, policy, large),
                   elements(tuning.panel_traffic, bits + 8 * scratch_bytes),
                   elements(tuning.tile_traffic, bits));
}

}  // namespace tfmt
