#include "cpu/fields/stored_tiles.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "cpu/kernels/dispatch.h"
#include "cpu/plan/transfer.h"

namespace tfmt {
namespace {

// The transfer of words of `bytes` by two loops. Most bands use the one of the band before.
const Transfer& TransferOf(int slot, int64_t bytes, const Loop& a, const Loop& b) {
  using Key = std::array<int64_t, 8>;
  thread_local std::array<std::pair<Key, Transfer>, 4 * kMaxTiles> kept;
  const Key key = {
      static_cast<int>(CurrentSimd()), bytes, a.size, a.from, a.to, b.size, b.from, b.to};
  if (kept[slot].first != key) {
    Nest nest = {{}, {a, b}};
    Simplify(nest);
    kept[slot] = {key, {}};
    kept[slot].second.Add(nest, {8 * bytes}, {8 * bytes});
  }
  return kept[slot].second;
}

// Makes each line a column of `copy`, whose elements have `word` bytes, or does the reverse.
void TransposeLines(int slot, const ByteLines& lines, int64_t word, uint8_t* copy, bool load,
                    Arena& arena) {
  const auto [first, pitch, count, bytes] = lines;
  if (word > 8 || !std::has_single_bit<uint64_t>(word) || pitch % word != 0) {
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t k = 0; k < bytes / word; ++k) {
        uint8_t* const in_line = first + i * pitch + k * word;
        uint8_t* const in_copy = copy + (k * count + i) * word;
        std::memcpy(load ? in_copy : in_line, load ? in_line : in_copy, word);
      }
    }
    return;
  }
  Loop loops[] = {{count, pitch / word, 1}, {bytes / word, 1, count}};
  for (Loop& loop : loops) {
    if (!load) std::swap(loop.from, loop.to);
  }
  const Transfer& transfer = TransferOf(2 * slot + int{load}, word, loops[0], loops[1]);
  Prefetcher idle;
  transfer.Run(load ? MoveArgs{first, copy, first + (count - 1) * pitch + bytes, &idle}
                    : MoveArgs{copy, first, copy + count * bytes + kArraySlack, &idle},
               arena.Allocate(transfer.scratch_bytes()));
}

// The numbers of all fields in one row of tiles, with one array for each row of a field's cells.
struct UnpackedTiles {
  UnpackedTiles(const FieldPlan& plan, int kind, int64_t count, Arena& arena)
      : plan(plan), kind(kind), count(count) {
    const Encoding& encoding = plan.encoding;
    for (int i = 0; i < std::ssize(encoding.fields); ++i) {
      const Encoding::Field& field = encoding.fields[i];
      if (field.tile != kind) continue;
      for (int64_t row = 0; row < encoding.CellsPerTile(field).rows; ++row) {
        rows.push_back(
            arena.New({1, count * encoding.tiles[kind].size.columns}, NumberBytes(field)));
        arrays.push_back(rows.back().data);
        fields.push_back(i);
      }
    }
  }

  void Read(uint8_t* tiles) const {
    Prefetcher idle;
    for (size_t i = 0; i < fields.size();) {
      const size_t end = std::ranges::upper_bound(fields, fields[i]) - fields.begin();
      plan.Reader(fields[i], 1)
          .Run({tiles}, absl::MakeConstSpan(arrays).subspan(i, end - i), count, idle);
      i = end;
    }
  }

  void Write(uint8_t* tiles) const {
    Prefetcher idle;
    plan.Writer(kind).Run(arrays, {tiles}, count, idle);
  }

  const FieldPlan& plan;
  int kind;
  int64_t count;
  std::vector<Cells> rows;
  std::vector<uint8_t*> arrays;  // The data of each of those.
  std::vector<int> fields;       // The field of each.
};

}  // namespace

Rect StoredTiles::WithHoles(const Rect& tiles) const {
  if (!HasHoles()) return tiles;
  const int64_t width = tile_.size.columns;
  const int64_t end = std::min(tiles.End(&Extents::columns) * width, planes_.size.columns);
  Rect stored = tiles;
  stored.first.columns = planes_.placement->StoredColumn(tiles.first.columns * width) / width;
  stored.size.columns = CeilDiv(planes_.placement->StoredColumn(end), width) - stored.first.columns;
  return stored;
}

Rect StoredTiles::RestBelow(const Rect& tiles) const {
  return {tiles.matrix, {0, tiles.first.columns}, {grids_.rest.count.rows, tiles.size.columns}};
}

ByteLines StoredTiles::LinesIn(const PlanePlacement::Grid& grid, int64_t bytes,
                               const Rect& tiles) const {
  const PlanePlacement::Plane& plane = planes_.placement->planes[tile_.plane];
  const auto [matrix, first, count] = tiles;
  uint8_t* start = planes_.buffer + plane.offset + matrix * plane.rows * plane.row_bytes;
  if (plane_.order == Encoding::Order::kColumnMajor) {
    const int64_t word = BitWidth(plane_.dtype) / 8;
    return {start + first.columns * bytes * plane.rows + first.rows * word, plane.rows * word,
            count.columns * bytes / word, count.rows * word};
  }
  start += grid.offset + first.rows * grid.steps.rows + first.columns * grid.steps.columns;
  if (grid.steps.columns == bytes)
    return {start, grid.steps.rows, count.rows, count.columns * bytes};
  return {start, grid.steps.columns, count.columns, count.rows * bytes};
}

absl::InlinedVector<ByteLines, 2> StoredTiles::LinesOf(const Rect& tiles) const {
  Rect whole = WithHoles(tiles);
  absl::InlinedVector<ByteLines, 2> lines;
  if (ReachRest(tiles)) {
    lines.push_back(LinesIn(grids_.rest, planes_.encoding().RestOf(tile_).bytes, RestBelow(whole)));
    --whole.size.rows;
  }
  if (whole.size.rows > 0) lines.push_back(LinesIn(grids_.whole, tile_.bytes, whole));
  return lines;
}

void StoredTiles::CopyGrid(bool of_rest, const Rect& tiles, uint8_t* copy, Way way,
                           Arena& arena) const {
  const PlanePlacement::Grid& grid = of_rest ? grids_.rest : grids_.whole;
  const int64_t bytes = of_rest ? planes_.encoding().RestOf(tile_).bytes : tile_.bytes;
  const ByteLines lines = LinesIn(grid, bytes, tiles);
  const bool load = way == Way::kLoad;
  const int slot = 2 * kind_ + int{of_rest};
  if (plane_.order == Encoding::Order::kColumnMajor)
    return TransposeLines(slot, lines, BitWidth(plane_.dtype) / 8, copy, load, arena);
  if (grid.steps.columns != bytes) return TransposeLines(slot, lines, bytes, copy, load, arena);
  for (int64_t i = 0; i < lines.count; ++i) {
    uint8_t* const in_line = lines.first + i * lines.pitch;
    uint8_t* const in_copy = copy + i * lines.bytes;
    std::memcpy(load ? in_copy : in_line, load ? in_line : in_copy, lines.bytes);
  }
}

// In the copy, the rest is one more row of whole tiles.
void StoredTiles::CopyWithRest(const Rect& tiles, uint8_t* copy, Way way, Arena& arena) const {
  Rect whole = tiles;
  if (ReachRest(tiles)) --whole.size.rows;
  if (whole.size.rows > 0) CopyGrid(false, whole, copy, way, arena);
  if (whole == tiles) return;
  const int64_t count = tiles.size.columns;
  uint8_t* const last_row = copy + whole.size.rows * count * tile_.bytes;
  uint8_t* const rest = arena.Allocate(count * tile_.bytes);
  std::vector<uint8_t*> rows(tile_.size.rows / plane_.rest_rows);
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    rows[i] = rest + i * count * tile_.bytes / std::ssize(rows);
  Prefetcher idle;
  if (way == Way::kLoad) {
    std::memset(rest, 0, count * tile_.bytes);
    CopyGrid(true, RestBelow(tiles), rest, way, arena);
    planes_.plan->RestReader(kind_).Run(rows, {last_row}, count, idle);
  } else {
    planes_.plan->RestWriter(kind_).Run({last_row}, rows, count, idle);
    CopyGrid(true, RestBelow(tiles), rest, way, arena);
  }
}

// Each number belongs to one column, so the rows are unpacked, and their runs are moved.
void StoredTiles::CopyAroundHoles(const Rect& tiles, uint8_t* copy, Way way, Arena& arena) const {
  const PlanePlacement& placement = *planes_.placement;
  const Rect stored = WithHoles(tiles);
  uint8_t* const stored_copy = arena.Allocate(Area(stored.size) * tile_.bytes);
  CopyWithRest(stored, stored_copy, Way::kLoad, arena);
  const UnpackedTiles apart(*planes_.plan, kind_, stored.size.columns, arena);
  const UnpackedTiles joined(*planes_.plan, kind_, tiles.size.columns, arena);
  const int64_t first = tiles.first.columns * tile_.size.columns;
  const int64_t stored_first = stored.first.columns * tile_.size.columns;
  const int64_t end =
      std::min(tiles.End(&Extents::columns) * tile_.size.columns, planes_.size.columns);
  const auto move_runs = [&](const Cells& in_tensor, const Cells& in_copy, uint32_t padding) {
    for (int64_t column = first, length = 0; column < end; column += length) {
      length = std::min(end - column, placement.run - column % placement.run);
      const int64_t at = placement.StoredColumn(column) - stored_first;
      uint8_t* from = in_tensor.data + at * in_tensor.bytes;
      uint8_t* to = in_copy.data + (column - first) * in_copy.bytes;
      if (way == Way::kStore) std::swap(from, to);
      std::memcpy(to, from, length * in_copy.bytes);
      const int64_t next = placement.StoredColumn(column + length) - stored_first;
      for (int64_t hole = at + length; hole < next; ++hole) SetNumber(in_tensor, hole, padding);
    }
  };
  for (int64_t row = 0; row < tiles.size.rows; ++row) {
    uint8_t* const stored_row = stored_copy + row * stored.size.columns * tile_.bytes;
    uint8_t* const joined_row = copy + row * tiles.size.columns * tile_.bytes;
    apart.Read(stored_row);
    if (way == Way::kStore) joined.Read(joined_row);
    for (size_t i = 0; i < apart.rows.size(); ++i) {
      if (way == Way::kLoad) std::memset(joined.arrays[i], 0, joined.rows[i].row_bytes());
      move_runs(apart.rows[i], joined.rows[i], HeldPadding(planes_.encoding(), apart.fields[i]));
    }
    way == Way::kLoad ? joined.Write(joined_row) : apart.Write(stored_row);
  }
  if (way == Way::kStore) CopyWithRest(stored, stored_copy, way, arena);
}

void StoredTiles::Load(const Rect& tiles, uint8_t* copy, Arena& arena) const {
  HasHoles() ? CopyAroundHoles(tiles, copy, Way::kLoad, arena)
             : CopyWithRest(tiles, copy, Way::kLoad, arena);
}

void StoredTiles::Store(const Rect& tiles, uint8_t* copy, Arena& arena) const {
  HasHoles() ? CopyAroundHoles(tiles, copy, Way::kStore, arena)
             : CopyWithRest(tiles, copy, Way::kStore, arena);
}

}  // namespace tfmt
