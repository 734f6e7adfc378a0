#include "cpu/plan/refine.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace tfmt {

int64_t IndicesInBlock(const AxisMap& map, int64_t block, int64_t start) {
  const int64_t inside = std::max<int64_t>(map.Position(start), 0) % block;
  const int64_t step = map.window.step;
  return (step > 0 ? (block - 1 - inside) / step : inside / -step) + 1;
}

int64_t PeriodOfBlock(const AxisMap& map, int64_t block) {
  return block / std::gcd(block, map.window.step);
}

Intervals Refine(absl::Span<const AxisMap* const> maps, int64_t start, int64_t count) {
  Intervals intervals;
  while (count > 0) {
    // Over the blocks whose ends the range crosses: their common period, and the first end of the
    // one with the longest.
    int64_t period = 1;
    int64_t longest = 0;
    int64_t cut = count;
    for (const AxisMap* map : maps) {
      for (size_t i = 1; i < map->places.size(); ++i) {
        const int64_t inside = IndicesInBlock(*map, map->places[i].value, start);
        if (inside >= count) break;
        const int64_t own = PeriodOfBlock(*map, map->places[i].value);
        period = CappedProduct(period / std::gcd(period, own), own);
        if (own >= longest) std::tie(longest, cut) = std::pair(own, inside);
      }
    }
    if (cut == count) {
      intervals.push_back({start, {{count, 1}}});
      break;
    }
    const int64_t repeats = count / period;
    for (Interval& interval : Refine(maps, start, repeats > 1 ? period : cut)) {
      if (repeats > 1) interval.loops.push_back({repeats, period});
      intervals.push_back(std::move(interval));
    }
    const int64_t done = repeats > 1 ? repeats * period : cut;
    start += done;
    count -= done;
  }
  return intervals;
}

}  // namespace tfmt
