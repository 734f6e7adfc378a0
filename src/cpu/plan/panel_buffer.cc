#include "cpu/plan/panel_buffer.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "cpu/kernels/prefetch.h"
#include "cpu/plan/refine.h"

namespace tfmt {
namespace {

// The loops of one interval of an axis, with offsets from the start of `range`.
Nest NestOfInterval(const Interval& interval, const Range& range, const AxisMap& from,
                    const AxisMap& to) {
  const Offsets first = {from.At(interval.start), to.At(interval.start)};
  Nest nest = {{first.from - from.At(range.start), first.to - to.At(range.start)}, {}};
  for (const auto [size, step] : interval.loops) {
    if (size == 1) continue;
    nest.loops.push_back({size, from.At(interval.start + step) - first.from,
                          to.At(interval.start + step) - first.to});
  }
  const int64_t end = range.start + range.valid;
  if (interval.loops.size() > 1 || interval.start + interval.loops[0].size != end) return nest;
  // The last values are followed by padding, as far as their block goes.
  int64_t room = range.start + range.count - interval.start;
  if (!to.linear()) room = std::min(room, IndicesInBlock(to, to.places[1].value, interval.start));
  if (room > interval.loops[0].size) {
    if (nest.loops.empty()) nest.loops.push_back({1, 0, to.At(end) - first.to});
    nest.loops[0].padding = room - interval.loops[0].size;
  }
  return nest;
}

}  // namespace

std::optional<PanelBuffer> ArrangeBuffer(const Space& space, const Box& box, int pivot,
                                         bool zero_stride_first) {
  struct AxisLoop {
    int axis;
    IndexLoop indices;
    int64_t stride;  // In the destination.
    int64_t pivot_stride;
  };
  PanelBuffer buffer;
  absl::InlinedVector<AxisLoop, 12> loops;
  for (int a = 0; a < std::ssize(box); ++a) {
    const auto [start, count, valid] = box[a];
    const AxisMap& map = space.axes[a].maps[0];
    const AxisMap& order = space.axes[a].maps[pivot];
    const Intervals whole = Refine({&map, &order}, start, count);
    if (whole.size() > 1) return std::nullopt;
    for (const IndexLoop& loop : whole[0].loops) {
      if (loop.size == 1) continue;
      loops.push_back({a, loop, map.At(start + loop.step) - map.At(start),
                       order.At(start + loop.step) - order.At(start)});
    }
    buffer.has_padding = buffer.has_padding || valid < count;
    AxisMap& arranged = buffer.maps.emplace_back();
    arranged.window = {-start, 1};
    arranged.places.clear();
  }
  const auto rank = [&](const AxisLoop& loop) {
    // Among zero-stride loops, the first input's order makes the longest runs.
    const AxisMap& input = space.axes[loop.axis].maps.back();
    return std::tuple((loop.pivot_stride == 0) != zero_stride_first, std::abs(loop.pivot_stride),
                      std::abs(input.stride()), loop.axis);
  };
  std::sort(loops.begin(), loops.end(),
            [&](const AxisLoop& a, const AxisLoop& b) { return rank(a) < rank(b); });
  for (const AxisLoop& loop : loops) {
    buffer.maps[loop.axis].places.push_back({loop.indices.step, buffer.elements});
    buffer.to_destination.loops.push_back({loop.indices.size, buffer.elements, loop.stride});
    buffer.elements *= loop.indices.size;
  }
  for (AxisMap& map : buffer.maps) {
    if (map.places.empty()) map.places.emplace_back();
    std::sort(map.places.begin(), map.places.end(),
              [](const Place& a, const Place& b) { return a.value < b.value; });
  }
  return buffer;
}

std::vector<Nest> GatherNests(const Space& space, const Box& box, int operand,
                              const PanelBuffer* buffer) {
  std::vector<Nest> nests(1);
  for (size_t a = 0; a < box.size(); ++a) {
    const AxisMap& from = space.axes[a].maps[operand];
    const AxisMap& to = buffer != nullptr ? buffer->maps[a] : space.axes[a].maps[0];
    const Intervals intervals = Refine({&from, &to}, box[a].start, box[a].valid);
    // Every nest so far goes on with every interval.
    const size_t before = nests.size();
    nests.resize(before * intervals.size());
    for (size_t p = intervals.size(); p-- > 0;) {
      const Nest part = NestOfInterval(intervals[p], box[a], from, to);
      for (size_t i = 0; i < before; ++i) {
        Nest& nest = nests[p * before + i];
        if (p > 0) nest = nests[i];
        nest.start = {nest.start.from + part.start.from, nest.start.to + part.start.to};
        nest.loops.insert(nest.loops.end(), part.loops.begin(), part.loops.end());
      }
    }
  }
  for (Nest& nest : nests) Simplify(nest);
  return nests;
}

Stretches StretchesRead(const std::vector<Nest>& nests, int64_t bits) {
  const auto bytes = [&](int64_t offset) { return FloorBytes(offset, static_cast<int>(bits)); };
  Stretches runs;
  for (const Nest& nest : nests) {
    // Loops that skip less than a line make one run.
    const Nest by_source = Reversed(nest);
    std::pair<int64_t, int64_t> run = {0, 0};
    const Loop* loop = by_source.loops.begin();
    for (; loop != by_source.loops.end(); ++loop) {
      if (bytes(std::abs(loop->to) - (run.second - run.first)) > kLineBytes) break;
      (loop->to < 0 ? run.first : run.second) += loop->to * (loop->size - 1);
    }
    const size_t left = by_source.loops.end() - loop;
    for (const Offsets at : Unroll(by_source.start, {loop, left})) {
      runs.emplace_back(bytes(at.to + run.first), bytes(at.to + run.second));
    }
  }
  std::sort(runs.begin(), runs.end());
  Stretches joined;
  for (const auto& [first, last] : runs) {
    if (joined.empty() || first > joined.back().second + kLineBytes)
      joined.emplace_back(first, last);
    joined.back().second = std::max(joined.back().second, last);
  }
  return joined;
}

}  // namespace tfmt
