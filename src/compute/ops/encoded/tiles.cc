#include "compute/ops/encoded/tiles.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/table_lock.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

// Links each bit of `field` in its tile, which is array 0, to its place in the field's cells. Each
// row of a tile's cells is an array of its own, and these are added to `row_bytes`.
void LinkField(const Encoding& encoding, const Encoding::Field& field,
               std::vector<int64_t>& row_bytes, std::vector<BitMover::BitRoute>& links) {
  const Extents cells = encoding.CellsPerTile(field);
  for (int64_t row = 0; row < cells.rows; ++row) {
    const auto array = static_cast<int>(row_bytes.size());
    row_bytes.push_back(cells.columns * NumberBytes(field));
    for (int64_t column = 0; column < cells.columns; ++column) {
      int bit = 0;
      for (const Encoding::Part& part : field.parts) {
        const int64_t first =
            Encoding::BitOf(part, row * field.cell.rows, column * field.cell.columns);
        for (int64_t i = 0; i < part.bits; ++i, ++bit) {
          links.push_back({{0, first + i},
                           {array, 8 * column * NumberBytes(field) + bit},
                           (BiasOf(field) >> bit & 1) != 0});
        }
      }
    }
  }
}

BitMover NewReader(const Encoding& encoding, const Encoding::Field& field) {
  std::vector<int64_t> row_bytes;
  std::vector<BitMover::BitRoute> links;
  LinkField(encoding, field, row_bytes, links);
  return {{encoding.tiles[field.tile].bytes}, row_bytes, links};
}

BitMover NewWriter(const Encoding& encoding, int tile) {
  std::vector<int64_t> row_bytes;
  std::vector<BitMover::BitRoute> links;
  for (const Encoding::Field& field : encoding.fields) {
    if (field.tile == tile) LinkField(encoding, field, row_bytes, links);
  }
  for (BitMover::BitRoute& link : links) std::swap(link.from, link.to);
  return {row_bytes, {encoding.tiles[tile].bytes}, links};
}

using Arrays = absl::InlinedVector<uint8_t*, 48>;

// Adds the rows of `cells` that belong to row `row` of tiles, of which each has `per_tile`.
void AppendRows(const Cells& cells, int64_t row, int64_t per_tile, Arrays& arrays) {
  for (int64_t i = 0; i < per_tile; ++i)
    arrays.push_back(cells.data + (row * per_tile + i) * cells.row_bytes());
}

}  // namespace

// Each is made when it is first needed.
struct Tiles::Movers {
  struct Lazy {
    template <typename Make>
    const BitMover& Get(Make make) {
      std::call_once(once, [&] { mover.emplace(make()); });
      return *mover;
    }
    std::once_flag once;
    std::optional<BitMover> mover;
  };

  std::array<Lazy, kMaxFields> readers;
  std::array<Lazy, kMaxTiles> writers;
};

Tiles::Tiles(const Tensor& tensor)
    : placement_(*tensor.layout().map().placement),
      buffer_(reinterpret_cast<uint8_t*>(tensor.storage().data)) {
  if (size().rows % encoding().unit.rows == 0 && !has_column_major_plane() &&
      !Spans(&Extents::rows)) {
    for (PlanePlacement::Plane& plane : placement_.planes) plane.rows *= placement_.matrices;
    placement_.size.rows *= std::exchange(placement_.matrices, 1);
  }
  constexpr size_t kMostKept = 64;
  static auto& kept = *new std::map<const Encoding*, std::shared_ptr<Movers>>;
  const auto lock = LockTables();
  if (kept.size() > kMostKept) kept.clear();
  std::shared_ptr<Movers>& movers = kept[&encoding()];
  if (movers == nullptr) movers = std::make_shared<Movers>();
  movers_ = movers;
}

bool Tiles::has_column_major_plane() const {
  return std::any_of(encoding().planes.begin(), encoding().planes.end(),
                     std::mem_fn(&Encoding::Plane::column_major));
}

bool Tiles::Spans(int64_t Extents::*axis) const {
  return std::any_of(encoding().tiles.begin(), encoding().tiles.end(),
                     [&](const Encoding::Tile& tile) { return tile.size.*axis == kWholeAxis; });
}

Band::Band(const Tiles& tiles, const Rect& area, Arena& arena) : tiles_(tiles), area_(area) {
  const Encoding& encoding = tiles.encoding();
  for (int tile = 0; tile < std::ssize(encoding.tiles); ++tile) {
    if (!encoding.planes[encoding.tiles[tile].plane].column_major) continue;
    copies_[tile] = arena.Allocate(Area(TilesOf(tile, area).size) * encoding.tiles[tile].bytes);
  }
}

Rect Band::TilesOf(int tile, const Rect& rect) const {
  const Extents own = tiles_.encoding().tiles[tile].size;
  Rect tiles = {rect.matrix};
  for (const auto axis : kBothAxes) {
    if (own.*axis == kWholeAxis) continue;
    tiles.first.*axis = rect.first.*axis / own.*axis;
    tiles.size.*axis =
        CeilDiv(std::min(rect.End(axis), tiles_.size().*axis), own.*axis) - tiles.first.*axis;
  }
  return tiles;
}

Band::Grid Band::GridOf(int tile, const Rect& region) const {
  const Encoding::Tile& own = tiles_.encoding().tiles[tile];
  const auto [matrix, first, count] = TilesOf(tile, region);
  if (copies_[tile] != nullptr) {
    const Rect all = TilesOf(tile, area_);
    const int64_t pitch = all.size.columns * own.bytes;
    return {copies_[tile] + (first.rows - all.first.rows) * pitch +
                (first.columns - all.first.columns) * own.bytes,
            pitch, count};
  }
  const PlanePlacement::Plane& plane = tiles_.placement_.planes[own.plane];
  return {tiles_.buffer_ + plane.offset + (matrix * plane.rows + first.rows) * plane.row_bytes +
              tiles_.placement_.runs[tile].offset + first.columns * own.bytes,
          plane.row_bytes, count};
}

absl::Status Band::Transpose(bool load) const {
  const Encoding& encoding = tiles_.encoding();
  for (int tile = 0; tile < std::ssize(encoding.tiles); ++tile) {
    if (copies_[tile] == nullptr) continue;
    const Encoding::Tile& own = encoding.tiles[tile];
    const PlanePlacement::Plane& plane = tiles_.placement_.planes[own.plane];
    const DType dtype = encoding.planes[own.plane].dtype;
    const int64_t word = BitWidth(dtype) / 8;
    const auto [matrix, first, count] = TilesOf(tile, area_);
    uint8_t* start = tiles_.buffer_ + plane.offset + matrix * plane.rows * plane.row_bytes +
                     first.columns * own.bytes * plane.rows + first.rows * word;
    const Dims shape = {count.rows, count.columns * own.bytes / word};
    TFMT_ASSIGN_OR_RETURN(const Layout rows, Layout::Create(dtype, shape));
    TFMT_ASSIGN_OR_RETURN(const Layout columns, Layout::Create(dtype, shape, {}, {1, plane.rows}));
    TFMT_ASSIGN_OR_RETURN(const Tensor copy,
                          Tensor::Wrap(rows, Storage::Borrow(copies_[tile], rows.size_bytes())));
    TFMT_ASSIGN_OR_RETURN(const Tensor stored,
                          Tensor::Wrap(columns, Storage::Borrow(start, columns.size_bytes())));
    TFMT_RETURN_IF_ERROR(load ? Reorder(stored, copy) : Reorder(copy, stored));
  }
  return absl::OkStatus();
}

Cells Band::Read(int field, const Rect& region, Prefetcher& prefetcher, Arena& arena) const {
  const Encoding& encoding = tiles_.encoding();
  const Encoding::Field& own = encoding.fields[field];
  const BitMover& reader =
      tiles_.movers_->readers[field].Get([&] { return NewReader(encoding, own); });
  const Cells cells = arena.New(CellCount(own, region.size), NumberBytes(own));
  const Extents per_tile = encoding.CellsPerTile(own);
  auto [first, pitch, count] = GridOf(own.tile, region);
  if (Area(count) * Area(per_tile) != cells.size())
    std::memset(cells.data, 0, cells.size() * cells.bytes);
  if (per_tile.rows == 1 && pitch == count.columns * encoding.tiles[own.tile].bytes &&
      cells.count.columns == count.columns * per_tile.columns) {
    count = {1, Area(count)};
  }
  for (int64_t row = 0; row < count.rows; ++row) {
    Arrays rows;
    AppendRows(cells, row, per_tile.rows, rows);
    reader.Run({first + row * pitch}, rows, count.columns, prefetcher);
  }
  return cells;
}

FieldCells Band::ReadAll(const Rect& region, bool only_formula, Prefetcher& prefetcher,
                         Arena& arena) const {
  const std::vector<Encoding::Field>& fields = tiles_.encoding().fields;
  FieldCells all(fields.size());
  for (int i = 0; i < std::ssize(fields); ++i) {
    if (!only_formula || (!fields[i].carried && fields[i].sum_of < 0))
      all[i] = Read(i, region, prefetcher, arena);
  }
  return all;
}

void Band::Write(const FieldCells& fields, const Rect& region) const {
  Upcoming upcoming;
  upcoming.Add(*this, region);
  Prefetcher prefetcher = upcoming.During(upcoming.bytes() / kChunkBytes);
  const Encoding& encoding = tiles_.encoding();
  for (int tile = 0; tile < std::ssize(encoding.tiles); ++tile) {
    const BitMover& writer =
        tiles_.movers_->writers[tile].Get([&] { return NewWriter(encoding, tile); });
    const Encoding::Tile& own = encoding.tiles[tile];
    auto [first, pitch, count] = GridOf(tile, region);
    if (own.size.rows == 1 && pitch == count.columns * own.bytes &&
        region.size.columns == count.columns * own.size.columns) {
      count = {1, Area(count)};
    }
    for (int64_t row = 0; row < count.rows; ++row) {
      Arrays rows;
      for (size_t i = 0; i < fields.size(); ++i) {
        const Encoding::Field& field = encoding.fields[i];
        if (field.tile == tile) AppendRows(fields[i], row, encoding.CellsPerTile(field).rows, rows);
      }
      writer.Run(rows, {first + row * pitch}, count.columns, prefetcher);
    }
  }
}

void Upcoming::Add(const Band& band, const Rect& region) {
  const Encoding& encoding = band.tiles_.encoding();
  for (int tile = 0; tile < std::ssize(encoding.tiles); ++tile) {
    const auto [first, pitch, count] = band.GridOf(tile, region);
    const int64_t tile_bytes = encoding.tiles[tile].bytes;
    const int64_t bytes = (count.rows - 1) * pitch + count.columns * tile_bytes;
    // Skip a transposed copy, and short parts of long rows.
    if (band.copies_[tile] != nullptr || bytes > 2 * Area(count) * tile_bytes) continue;
    const uintptr_t end = reinterpret_cast<uintptr_t>(first) + bytes;
    ranges_.push_back({end, end + bytes});
    bytes_ += bytes;
  }
}

Prefetcher Upcoming::During(int64_t work) {
  ranges_.push_back({0, 0});
  return {ranges_.data(), std::max<int64_t>(work * kLineBytes / (bytes_ + kLineBytes), 1)};
}

}  // namespace tfmt
