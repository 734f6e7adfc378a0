#include "cpu/plan/tiling.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "cpu/plan/refine.h"

namespace tfmt {
namespace {

// The longest range from `start`, up to `count`, that is one interval in `map`.
int64_t RegularCount(const AxisMap& map, int64_t start, int64_t count) {
  while (true) {
    const Intervals intervals = Refine({&map}, start, count);
    if (intervals.size() == 1) return count;
    count = 1;
    for (const IndexLoop& loop : intervals[0].loops) {
      if (loop.step != count) break;
      count *= loop.size;
    }
  }
}

// How many indices from `start` the next tile takes. Padding makes a tile go through buffers, so a
// last block that has some is parted from the many before it.
int64_t TileCount(const SpaceAxis& axis, int64_t start, int64_t most) {
  const int64_t count = RegularCount(axis.maps[0], start, most);
  const int64_t block = axis.maps[0].places.back().value;
  const int64_t whole_blocks = (axis.extent - start) / block;
  constexpr int64_t kManyBlocks = 4;
  const bool padded = start + count > axis.extent;
  return padded && block > 1 && start % block == 0 && whole_blocks >= kManyBlocks
             ? whole_blocks * block
             : count;
}

// How many tiles like `range` follow each other before `end`, at a constant distance in every
// operand.
int64_t Repeats(const SpaceAxis& axis, const Range& range, int64_t end) {
  int64_t indices = std::min(range.valid > 0 ? axis.extent : end, end) - range.start;
  for (const AxisMap& map : axis.maps) {
    for (size_t i = 1; i < map.places.size(); ++i) {
      const int64_t block = map.places[i].value;
      if (range.count % PeriodOfBlock(map, block) == 0) continue;
      indices = std::min(indices, IndicesInBlock(map, block, range.start));
    }
  }
  return std::max<int64_t>(indices / range.count, 1);
}

// Equal for ranges of one kind: the counts, and per operand the largest block whose end the range
// crosses and where in that block it starts.
Dims KindKey(const SpaceAxis& axis, const Range& range) {
  Dims key = {range.count, range.valid};
  for (const AxisMap& map : axis.maps) {
    const int64_t count = &map == axis.maps.data() ? range.count : range.valid;
    int64_t crossed = 1;
    for (size_t i = 1; i < map.places.size(); ++i) {
      const int64_t block = map.places[i].value;
      if (IndicesInBlock(map, block, range.start) < count) crossed = block;
    }
    key.insert(key.end(), {crossed, map.Position(range.start) % crossed});
  }
  return key;
}

// Whether neighbouring tiles along the axis may have the same places in the destination.
bool SharesPlaces(const SpaceAxis& axis, int64_t tile_size) {
  const AxisMap& map = axis.maps[0];
  return map.stride() == 0 && (map.linear() || tile_size % map.places[1].value != 0);
}

}  // namespace

Box WholeBox(const Space& space) {
  Box box;
  for (const SpaceAxis& axis : space.axes) box.push_back({0, axis.padded, axis.extent});
  return box;
}

Dims KindKey(const Space& space, const Box& box) {
  Dims key;
  for (size_t a = 0; a < box.size(); ++a) {
    const Dims own = KindKey(space.axes[a], box[a]);
    key.insert(key.end(), own.begin(), own.end());
  }
  return key;
}

Tiling::CutAxis Tiling::Cut(const SpaceAxis& axis, int number, int64_t tile_size) const {
  CutAxis cut = {number};
  std::map<Dims, int64_t> kinds;
  const int64_t first = whole_[number].start;
  const int64_t end = first + whole_[number].count;
  for (int64_t start = first; start < end;) {
    const int64_t count = TileCount(axis, start, std::min(tile_size, end - start));
    const Range range = {start, count, std::clamp<int64_t>(axis.extent - start, 0, count)};
    const auto [kind, is_new] = kinds.try_emplace(KindKey(axis, range), kinds.size());
    if (is_new) cut.kinds.push_back(range);
    Segment segment = {Repeats(axis, range, end), kind->second * kind_count_, {}, {}};
    for (const AxisMap& map : axis.maps) {
      // Inputs are not read in a tile of nothing but padding.
      const bool used = range.valid > 0 || &map == axis.maps.data();
      segment.offsets.push_back(used ? map.At(start) - map.At(first) : 0);
      segment.strides.push_back(used && segment.tiles > 1 ? map.At(start + count) - map.At(start)
                                                          : 0);
    }
    cut.tiles += segment.tiles;
    start += segment.tiles * count;
    cut.segments.push_back(std::move(segment));
  }
  return cut;
}

Tiling::Tiling(const Space& space, const Box& box, DimSpan tile_size)
    : whole_(box), operands_(space.operands()) {
  // The axes to cut: whether tiles differ in their places, how far apart those are, and the number.
  absl::InlinedVector<std::tuple<bool, int64_t, int>, 8> order;
  for (int a = 0; a < std::ssize(box); ++a) {
    const SpaceAxis& axis = space.axes[a];
    const auto [start, count, valid] = box[a];
    const int64_t first = TileCount(axis, start, std::min(tile_size[a], count));
    if (first == count) continue;
    const bool shares = SharesPlaces(axis, tile_size[a]);
    const AxisMap& map = shares ? axis.maps.back() : axis.maps[0];
    order.emplace_back(!shares, std::abs(map.At(start + first) - map.At(start)), a);
  }
  std::sort(order.begin(), order.end());
  for (const auto& [differs, distance, a] : order) {
    const CutAxis& cut = cuts_.emplace_back(Cut(space.axes[a], a, tile_size[a]));
    tile_count_ *= cut.tiles;
    kind_count_ *= std::ssize(cut.kinds);
    if (!differs) sharing_tiles_ *= cut.tiles;
  }
}

int64_t Tiling::Alignment(int operand, int64_t limit) const {
  for (const CutAxis& cut : cuts_) {
    for (const Segment& segment : cut.segments)
      limit |= segment.offsets[operand] | segment.strides[operand];
  }
  return limit & -limit;
}

int64_t Tiling::TilesOfKind(int64_t kind) const {
  int64_t tiles = 1;
  int64_t radix = 1;
  for (const CutAxis& cut : cuts_) {
    const int64_t term = kind / radix % std::ssize(cut.kinds) * radix;
    int64_t along = 0;
    for (const Segment& segment : cut.segments) along += segment.kind == term ? segment.tiles : 0;
    tiles *= along;
    radix *= std::ssize(cut.kinds);
  }
  return tiles;
}

Box Tiling::Example(int64_t kind) const {
  Box box = whole_;
  for (const CutAxis& cut : cuts_) {
    box[cut.axis] = cut.kinds[kind % std::ssize(cut.kinds)];
    kind /= std::ssize(cut.kinds);
  }
  return box;
}

Tiling::Cursor::Cursor(const Tiling& tiling, int64_t tile)
    : tiling_(&tiling), offsets_(tiling.operands_) {
  for (const CutAxis& cut : tiling.cuts_) {
    Position position = {0, tile % cut.tiles};
    while (position.tile >= cut.segments[position.segment].tiles) {
      position.tile -= cut.segments[position.segment++].tiles;
    }
    positions_.push_back(position);
    tile /= cut.tiles;
  }
  Locate();
}

void Tiling::Cursor::Next() {
  for (size_t i = 0; i < positions_.size(); ++i) {
    const std::vector<Segment>& segments = tiling_->cuts_[i].segments;
    Position& position = positions_[i];
    if (++position.tile < segments[position.segment].tiles) break;
    position.tile = 0;
    if (++position.segment < segments.size()) break;
    position.segment = 0;
  }
  Locate();
}

void Tiling::Cursor::Locate() {
  const size_t operands = offsets_.size();
  int64_t* offsets = offsets_.data();
  std::fill_n(offsets, operands, 0);
  kind_ = 0;
  for (size_t i = 0; i < positions_.size(); ++i) {
    const auto [index, tile] = positions_[i];
    const Segment& segment = tiling_->cuts_[i].segments[index];
    kind_ += segment.kind;
    for (size_t k = 0; k < operands; ++k) {
      offsets[k] += segment.offsets[k] + tile * segment.strides[k];
    }
  }
}

}  // namespace tfmt
