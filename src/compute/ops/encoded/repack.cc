#include "compute/ops/encoded/repack.h"

#include <algorithm>
#include <map>

#include "compute/ops/encoded/walk.h"
#include "core/status.h"
#include "core/table_lock.h"

namespace tfmt {
namespace {

// The arrays that hold a unit of `encoding`.
class UnitArrays {
 public:
  UnitArrays(const Encoding& encoding, Extents unit) : encoding_(encoding) {
    for (const Encoding::Tile& tile : encoding.tiles) {
      first_array_.push_back(static_cast<int>(bytes.size()));
      bytes.insert(bytes.end(), unit.rows / tile.size.rows,
                   unit.columns / tile.size.columns * tile.bytes);
    }
  }

  // Bit `bit` of the number that `field` has for the value at (row, column) of the unit.
  BitMover::Bit Find(const Encoding::Field& field, int64_t row, int64_t column, int64_t bit) const {
    const Encoding::Tile& tile = encoding_.tiles[field.tile];
    auto part = field.parts.begin();
    for (; bit >= part->bits; ++part) bit -= part->bits;
    return {first_array_[field.tile] + static_cast<int>(row / tile.size.rows),
            column / tile.size.columns * tile.bytes * 8 +
                Encoding::BitOf(*part, row % tile.size.rows, column % tile.size.columns) + bit};
  }

  std::vector<int64_t> bytes;  // Of a record of each.

 private:
  const Encoding& encoding_;
  std::vector<int> first_array_;
};

BitMover NewRepacker(const Encoding& from, const Encoding& to, const std::vector<int>& origins,
                     Extents unit) {
  const UnitArrays sources(from, unit);
  const UnitArrays targets(to, unit);
  std::vector<BitMover::BitRoute> links;
  for (size_t i = 0; i < origins.size(); ++i) {
    const Encoding::Field& source = from.fields[origins[i]];
    const Encoding::Field& target = to.fields[i];
    for (int64_t row = 0; row < unit.rows; row += target.cell.rows) {
      for (int64_t column = 0; column < unit.columns; column += target.cell.columns) {
        for (int bit = 0; bit < target.bits; ++bit) {
          links.push_back({sources.Find(source, row, column, bit),
                           targets.Find(target, row, column, bit),
                           ((BiasOf(source) ^ BiasOf(target)) >> bit & 1) != 0});
        }
      }
    }
  }
  return {sources.bytes, targets.bytes, links};
}

}  // namespace

std::shared_ptr<const Repack> Repack::For(const Recoder& recoder, const Tiles& from,
                                          const Tiles& to) {
  // Larger units take long to plan, and have more terms than the cache holds.
  constexpr int64_t kMostValues = 4096;
  const std::optional<std::vector<int>> origins = recoder.Copies();
  const Extents unit = Finest(from.encoding().unit, to.encoding().unit);
  if (!origins || unit.rows > kMostValues || unit.columns > kMostValues / unit.rows) return nullptr;
  for (const auto axis : kBothAxes) {
    if (from.Spans(axis) || to.Spans(axis)) return nullptr;
  }
  // The mover would take many units as one, and a row would have too few of those.
  for (const Tiles* tiles : {&from, &to}) {
    if (std::ranges::min(UnitArrays(tiles->encoding(), unit).bytes) < kChunkBytes) return nullptr;
  }
  for (size_t i = 0; i < origins->size(); ++i) {
    if (from.encoding().fields[(*origins)[i]].cell != to.encoding().fields[i].cell) return nullptr;
  }
  constexpr size_t kMostKept = 64;
  static auto& kept =
      *new std::map<std::pair<const Encoding*, const Encoding*>, std::shared_ptr<const Repack>>;
  const std::pair key = {&from.encoding(), &to.encoding()};
  if (const auto lock = LockTables(); kept.contains(key)) return kept[key];
  auto repack = std::make_shared<const Repack>(from.encoding(), to.encoding(), *origins);
  const auto lock = LockTables();
  if (kept.size() > kMostKept) kept.clear();
  return kept[key] = std::move(repack);
}

Repack::Repack(const Encoding& from, const Encoding& to, const std::vector<int>& origins)
    : unit_(Finest(from.unit, to.unit)), mover_(NewRepacker(from, to, origins, unit_)) {}

bool Repack::Takes(const Rect& from, const Rect& to) const {
  return Cover(from, unit_) == from && Cover(to, unit_) == to;
}

absl::Status Repack::Run(const Tiles& from, const Rect& from_rect, const Tiles& to,
                         const Rect& to_rect) const {
  const auto in_source = [&](Rect rect) {
    rect.matrix = from_rect.matrix;
    for (const auto axis : kBothAxes)
      rect.first.*axis += from_rect.first.*axis - to_rect.first.*axis;
    return rect;
  };
  const auto arrays = [&](const Encoding& encoding, const Band& band, const Rect& rect) {
    absl::InlinedVector<uint8_t*, 16> all;
    for (int tile = 0; tile < std::ssize(encoding.tiles); ++tile) {
      const auto [first, pitch, count] = band.GridOf(tile, rect);
      for (int64_t row = 0; row < count.rows; ++row) all.push_back(first + row * pitch);
    }
    return all;
  };
  Walk walk(to, to_rect);
  walk.AlsoFor(from);
  return walk.Run(
      [&](const Rect& area, absl::Span<const Rect> /*regions*/, Scratch& scratch) -> absl::Status {
        const Band source(from, in_source(area), scratch.band);
        const Band target(to, area, scratch.band);
        TFMT_RETURN_IF_ERROR(source.Load());
        for (const Rect& strip : Split(area, {unit_.rows, area.size.columns})) {
          Upcoming upcoming;
          upcoming.Add(source, in_source(strip));
          upcoming.Add(target, strip);
          const int64_t units = strip.size.columns / unit_.columns;
          Prefetcher prefetcher = upcoming.During(mover_.Work(units));
          mover_.Run(arrays(from.encoding(), source, in_source(strip)),
                     arrays(to.encoding(), target, strip), units, prefetcher);
        }
        return target.Store();
      });
}

}  // namespace tfmt
