#include "cpu/fields/band.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "cpu/plan/tuning.h"

namespace tfmt {
namespace {

struct ThreadArena {
  Arena& Fresh() {
    arena.Reset();
    return arena;
  }
  static constexpr size_t kBytes = 1 << 20;
  std::unique_ptr<std::byte[]> room = std::make_unique_for_overwrite<std::byte[]>(kBytes);
  Arena arena{{room.get(), kBytes}};
};

template <int kBytes>
void CopyEvery(const uint8_t* from, int64_t from_step, uint8_t* to, int64_t to_step,
               int64_t count) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, kBytes);
}

void CopyNumbers(Records from, Records to, int bytes, int64_t count) {
  if (from.step == bytes && to.step == bytes) {
    std::memcpy(to.first, from.first, count * bytes);
    return;
  }
  constexpr std::array kBySize = {CopyEvery<1>, CopyEvery<2>, CopyEvery<4>};
  kBySize[bytes / 2](from.first, from.step, to.first, to.step, count);
}

using Arrays = absl::InlinedVector<uint8_t*, 48>;

// Adds the rows of `cells` that belong to row `row` of tiles, of which each has `per_tile`.
void AppendRows(const Cells& cells, int64_t row, int64_t per_tile, Arrays& arrays) {
  for (int64_t i = 0; i < per_tile; ++i)
    arrays.push_back(cells.data + (row * per_tile + i) * cells.row_bytes());
}

// Makes one row of the tiles of `grid`, if they follow each other as the cells of `panel` do.
void JoinRows(const Encoding::Tile& tile, const Rect& panel, Band::Grid& grid) {
  const bool all_columns = tile.size.columns == kWholeAxis ||
                           panel.size.columns == grid.count.columns * tile.size.columns;
  if (tile.size.rows == 1 && all_columns && grid.pitch == grid.count.columns * tile.bytes)
    grid.count = {1, Area(grid.count)};
}

}  // namespace

Arena& FreshBandArena() {
  thread_local ThreadArena own;
  return own.Fresh();
}

Arena& FreshPanelArena() {
  thread_local ThreadArena own;
  return own.Fresh();
}

CodeRows CodeRows::Of(const Cells& array) {
  return {array.bytes == 1 ? CodeShape::kBytes : CodeShape::kFloats,
          DenseRow(array.data, array.bytes), array.row_bytes()};
}

CodeRow CodeRows::operator[](int64_t row) const {
  CodeRow own = first;
  const int64_t pieces = (first.pieces_end - first.pieces) * (tile_rows == 1 ? 0 : row % tile_rows);
  own.first += (tile_rows == 1 ? row : row / tile_rows) * pitch;
  own.pieces += pieces;
  own.pieces_end += pieces;
  return own;
}

Band::Band(const Planes& planes, const Rect& area, int64_t row_step, Arena& arena, bool overwritten)
    : planes_(planes), area_(area), row_step_(row_step), arena_(arena), overwritten_(overwritten) {}

Rect Band::TilesOf(int tile, const Rect& rect) const {
  const Extents own = planes_.encoding().tiles[tile].size;
  Rect tiles = {rect.matrix};
  for (const auto axis : kBothAxes) {
    if (own.*axis == kWholeAxis) continue;
    tiles.first.*axis = rect.first.*axis / own.*axis;
    tiles.size.*axis =
        CeilDiv(std::min(rect.End(axis), planes_.size.*axis), own.*axis) - tiles.first.*axis;
  }
  return tiles;
}

ByteLines Band::RowsOf(int tile, const Rect& rect) const {
  Rect tiles = TilesOf(tile, rect);
  tiles.first.rows += (rect.first.rows - area_.first.rows) * (row_step_ - 1);
  ByteLines lines = StoredTiles(planes_, tile).RowsOf(tiles);
  lines.pitch *= row_step_;
  return lines;
}

absl::InlinedVector<ByteLines, 2> Band::LinesOf(int tile) const {
  if (row_step_ > 1) return {RowsOf(tile, area_)};
  return StoredTiles(planes_, tile).LinesOf(TilesOf(tile, area_));
}

Band::Grid Band::GridOf(int tile, const Rect& panel, bool load) {
  const Rect tiles = TilesOf(tile, panel);
  const StoredTiles stored(planes_, tile);
  if (planes_.plan->all_in_rows || stored.LieInRows(TilesOf(tile, area_))) {
    const ByteLines lines = RowsOf(tile, panel);
    return {lines.first, lines.pitch, tiles.size};
  }
  const Rect all = TilesOf(tile, area_);
  const int64_t bytes = planes_.encoding().tiles[tile].bytes;
  if (copies_[tile] == nullptr) {
    copies_[tile] = arena_.Allocate(Area(all.size) * bytes);
    if (load) stored.Load(all, copies_[tile], arena_);
  }
  const int64_t before = (tiles.first.rows - all.first.rows) * all.size.columns +
                         (tiles.first.columns - all.first.columns);
  return {copies_[tile] + before * bytes, all.size.columns * bytes, tiles.size};
}

Band::Grid Band::GridToRead(int tile, const Rect& panel) { return GridOf(tile, panel, true); }

Band::Grid Band::GridToWrite(int tile, const Rect& panel) {
  written_[tile] = true;
  return GridOf(tile, panel, !overwritten_);
}

Cells Band::Read(int field, const Rect& panel, Arena& arena, bool by_group) {
  const FieldPlan& plan = *planes_.plan;
  const Encoding::Field& own = plan.encoding.fields[field];
  const Encoding::Tile& tile = plan.encoding.tiles[own.tile];
  const Extents cell = {own.cell.rows, by_group ? plan.GroupColumns(own) : own.cell.columns};
  const Cells cells = arena.New(CellCount(cell, panel.size), NumberBytes(own));
  const Extents per_tile = CellCount(cell, tile.size);
  Grid grid = GridToRead(own.tile, panel);
  if (Area(grid.count) * Area(per_tile) != cells.size())
    std::memset(cells.data, 0, cells.size() * cells.bytes);
  JoinRows(tile, panel, grid);
  const BitMover* mover =
      cell == own.cell && plan.IsPlain(own) ? nullptr : &plan.Reader(field, cell.columns);
  Prefetcher idle;
  for (int64_t row = 0; row < grid.count.rows; ++row) {
    uint8_t* const first = grid.first + row * grid.pitch;
    Arrays rows;
    AppendRows(cells, row, per_tile.rows, rows);
    if (mover != nullptr) {
      mover->Run({first}, rows, grid.count.columns, idle);
    } else {
      CopyNumbers({first + own.parts[0].first / 8, tile.bytes}, {rows[0], cells.bytes}, cells.bytes,
                  grid.count.columns);
    }
  }
  return cells;
}

std::optional<CodeRows> Band::CodesBy(const std::optional<CodeAccess>& access, const Rect& panel,
                                      bool store) {
  if (!access || panel.size.columns % access->record_columns != 0) return std::nullopt;
  const int kind = planes_.encoding().fields[planes_.plan->code_field].tile;
  const Encoding::Tile& tile = planes_.encoding().tiles[kind];
  if (panel.End(&Extents::columns) > RoundUp(planes_.size.columns, tile.size.columns))
    return std::nullopt;
  const Grid grid = store ? GridToWrite(kind, panel) : GridToRead(kind, panel);
  const CodePiece* pieces = access->pieces.data();
  return CodeRows{
      .shape = access->shape,
      .first = {grid.first, access->record_bytes, pieces,
                pieces + access->pieces.size() / tile.size.rows, access->masks, access->flip},
      .pitch = grid.pitch,
      .tile_rows = tile.size.rows,
      .adjacent = tile.size.rows == 1 && grid.pitch == grid.count.columns * tile.bytes};
}

std::optional<CodeRows> Band::CodesToLoad(const Rect& panel) {
  return CodesBy(planes_.plan->loader, panel, false);
}

std::optional<CodeRows> Band::CodesToStore(const Rect& panel) {
  return CodesBy(planes_.plan->storer, panel, true);
}

void Band::Write(int tile, const FieldCells& fields, const Rect& panel) {
  const FieldPlan& plan = *planes_.plan;
  const Encoding::Tile& own = plan.encoding.tiles[tile];
  absl::InlinedVector<int, 8> members;
  int64_t plain_bits = 0;
  bool codes_are_stored = false;
  for (int i = 0; i < std::ssize(fields); ++i) {
    const Encoding::Field& field = plan.encoding.fields[i];
    if (field.tile != tile) continue;
    if (fields[i].data != nullptr) members.push_back(i);
    codes_are_stored = codes_are_stored || fields[i].data == nullptr;
    plain_bits += plan.IsPlain(field) ? field.bits : 0;
  }
  const bool one_by_one = codes_are_stored || plain_bits == 8 * own.bytes;
  Prefetcher idle;
  Grid grid = GridToWrite(tile, panel);
  JoinRows(own, panel, grid);
  for (int64_t row = 0; row < grid.count.rows; ++row) {
    uint8_t* const first = grid.first + row * grid.pitch;
    Arrays rows;
    for (const int i : members) {
      const Encoding::Field& field = plan.encoding.fields[i];
      AppendRows(fields[i], row, one_by_one ? 1 : plan.encoding.CellsPerTile(field).rows, rows);
      if (!one_by_one) continue;
      CopyNumbers({rows.back(), fields[i].bytes}, {first + field.parts[0].first / 8, own.bytes},
                  fields[i].bytes, grid.count.columns);
    }
    if (!one_by_one) plan.Writer(tile).Run(rows, {first}, grid.count.columns, idle);
  }
}

void Band::Flush() {
  for (int tile = 0; tile < std::ssize(copies_); ++tile) {
    if (written_[tile] && copies_[tile] != nullptr)
      StoredTiles(planes_, tile).Store(TilesOf(tile, area_), copies_[tile], arena_);
  }
}

void Band::AddUpcoming(std::vector<AddressRange>& ranges) const {
  const bool small = planes_.placement->PlaneBytes(0) < CurrentTuning().tile_traffic;
  Rect next = area_;
  next.first.columns = area_.End(&Extents::columns);
  if (next.first.columns >= planes_.size.columns) next.first = {area_.End(&Extents::rows), 0};
  if (small || row_step_ > 1 || next.first.rows >= planes_.size.rows) return;
  for (int tile = 0; tile < std::ssize(planes_.encoding().tiles); ++tile) {
    for (auto [first, pitch, count, bytes] :
         StoredTiles(planes_, tile).LinesOf(TilesOf(tile, next))) {
      if (pitch - bytes < kLineBytes) bytes += (std::exchange(count, 1) - 1) * pitch;
      for (int64_t i = 0; i < count; ++i) {
        const auto start = reinterpret_cast<uintptr_t>(first + i * pitch);
        ranges.push_back({start & -kLineBytes, start + bytes});
      }
    }
  }
}

Prefetcher PrefetchAfter(absl::Span<const Band* const> bands, int64_t work) {
  thread_local std::vector<AddressRange> ranges;
  ranges.clear();
  for (const Band* band : bands) band->AddUpcoming(ranges);
  if (ranges.empty()) return {};
  int64_t lines = 0;
  for (const auto [first, end] : ranges)
    lines += CeilDiv(static_cast<int64_t>(end - first), kLineBytes);
  ranges.push_back({0, 0});
  return {ranges.data(), std::max<int64_t>(work / lines, 1)};
}

}  // namespace tfmt
