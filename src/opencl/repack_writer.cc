#include "opencl/repack_writer.h"

#include <numeric>
#include <set>

#include "base/arithmetic.h"
#include "opencl/dialect.h"
#include "opencl/field_code.h"

namespace tfmt::opencl {
namespace {

Extents CommonUnit(const Encoding& a, const Encoding& b) {
  return {std::lcm(a.unit.rows, b.unit.rows), std::lcm(a.unit.columns, b.unit.columns)};
}

// Neighbouring bits that go from one byte to another.
struct BitRun {
  int tile = 0;      // The kind of the source's tile.
  int64_t byte = 0;  // From the first byte of those tiles in the unit.
  int from = 0;      // The lowest bit in the source's byte,
  int to = 0;        // and in the destination's.
  int count = 0;
  uint32_t flip = 0;  // The bits of the destination's byte that are inverted.
  int64_t value = 0;  // The row-major index in the unit of the first value that it is for.
};

// A byte of the destination.
struct TileByte {
  Index matrix;
  Index row;  // These two count tiles.
  Index column;
  Index in_tile;
  Index offset;  // In the buffer.
};

// The byte that is `number` among those in tiles of this kind, in the order of memory.
TileByte FindByte(KernelBody& body, const PlanePlacement& placement, int tile,
                  const Index& number) {
  const Encoding::Tile& own = placement.encoding().tiles[tile];
  const Encoding::Plane& array = placement.encoding().planes[own.plane];
  const PlanePlacement::Plane& plane = placement.planes[own.plane];
  const PlanePlacement::Grid& grid = placement.tiles[tile].whole;
  const bool by_columns = array.order == Encoding::Order::kByColumns;
  const int64_t run_bytes = (by_columns ? grid.count.rows : grid.count.columns) * own.bytes;
  const int64_t runs = by_columns ? grid.count.columns : grid.count.rows;
  const auto [matrix, in_matrix] = Divide(body, number, runs * run_bytes);
  auto [row, in_run] = Divide(body, in_matrix, run_bytes);
  Index offset = row * (by_columns ? grid.steps.columns : grid.steps.rows) + in_run + grid.offset;
  if (array.order == Encoding::Order::kColumnMajor) {
    const int64_t width = BitWidth(array.dtype) / 8;
    const auto [element, in_element] = Divide(body, in_matrix, width);
    const auto [column, own_row] = Divide(body, element, plane.rows);
    row = own_row;
    in_run = column * width + in_element;
    offset = in_matrix;
  }
  const auto [column, in_tile] = Divide(body, in_run, own.bytes);
  return {matrix, by_columns ? column : row, by_columns ? row : column, in_tile,
          offset + matrix * placement.MatrixBytes(own.plane) + plane.offset};
}

class RepackWriter {
 public:
  RepackWriter(const KernelOperand& source, const KernelOperand& destination, int tile,
               const DeviceTuning& tuning)
      : source_(source),
        destination_(destination),
        to_(*destination.map.placement),
        tile_(tile),
        tuning_(tuning),
        body_(tuning.items),
        reader_(body_, source, "t1"),
        own_(to_.encoding().tiles[tile]),
        unit_(CommonUnit(source.map.placement->encoding(), to_.encoding())),
        tiles_{own_.size.rows == kWholeAxis ? 1 : unit_.rows / own_.size.rows,
               own_.size.columns == kWholeAxis ? 1 : unit_.columns / own_.size.columns},
        padded_(to_.size.rows % unit_.rows != 0 || to_.size.columns % unit_.columns != 0),
        runs_(tiles_.rows * tiles_.columns * own_.bytes) {}

  KernelSource Write(const FieldOrigins& origins) && {
    for (size_t i = 0; i < origins.size(); ++i) {
      const Encoding::Field& field = to_.encoding().fields[i];
      if (field.tile == tile_)
        AddField(source_.map.placement->encoding().fields[origins[i]], field);
    }
    body_.AddParameter(Cat(dialect::kGlobal, " uchar*"), "t0");
    DeclareInput(body_, source_, "t1");
    AddTable();
    const int64_t lanes = std::gcd(own_.bytes, depth_ > 2 ? 2 : 4);
    const auto [rows, columns] = to_.tiles[tile_].whole.count;
    const int64_t items = to_.matrices * rows * columns * own_.bytes / lanes;
    body_.NoteIndex(items + tuning_.tile);
    body_.OpenItemLoop(tuning_.tile);
    const std::string item =
        body_.Let("Index", Cat("(Index)", dialect::kGroup, " * ", tuning_.tile, " + item"));
    body_.AddLine(Cat("if (", item, " >= ", items, ") break;"));
    LaneOffsets offsets;
    std::vector<std::string> values;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const TileByte byte =
          FindByte(body_, to_, tile_, Index::Variable(item, items - 1) * lanes + lane);
      offsets.push_back(byte.offset);
      values.push_back(ValueOf(byte));
    }
    ArrayCode{"t0", dialect::kGlobal, "uchar", destination_.addressing.aligned}.Store(
        body_, offsets, values);
    body_.Close();
    return std::move(body_).Finish(CeilDiv(items, tuning_.tile));
  }

 private:
  void AddField(const Encoding::Field& origin, const Encoding::Field& field) {
    kinds_.insert(origin.tile);
    const PlanePlacement& planes = *source_.map.placement;
    const int plane = planes.encoding().tiles[origin.tile].plane;
    body_.NoteIndex(planes.planes[plane].offset + planes.PlaneBytes(plane));
    const Extents cells = to_.encoding().CellsPerTile(field);
    const int64_t start = reader_.ByteOffset(origin.tile, {}, 0).constant;
    for (int64_t i = 0; i < tiles_.rows * cells.rows; ++i) {
      for (int64_t k = 0; k < tiles_.columns * cells.columns; ++k) {
        const int64_t row = i * field.cell.rows;
        const int64_t column = k * field.cell.columns;
        const int64_t first = (i / cells.rows * tiles_.columns + k / cells.columns) * own_.bytes;
        for (int bit = 0; bit < field.bits; ++bit) {
          const int64_t from = BitInTile(origin.parts, row, column, bit);
          const int64_t to = BitInTile(field.parts, row, column, bit);
          runs_[first + to / 8].push_back(
              {.tile = origin.tile,
               .byte = reader_.ByteOffset(origin.tile, {0, row, column}, from / 8).constant - start,
               .from = static_cast<int>(from % 8),
               .to = static_cast<int>(to % 8),
               .count = 1,
               .flip = ((FlipOf(origin) ^ FlipOf(field)) >> bit & 1) << to % 8,
               .value = padded_ ? row * unit_.columns + column : 0});
        }
      }
    }
  }

  static void JoinNeighbours(std::vector<BitRun>& runs) {
    std::ranges::sort(runs, {}, &BitRun::to);
    std::vector<BitRun> joined;
    for (const BitRun& next : runs) {
      BitRun* last = joined.empty() ? nullptr : &joined.back();
      if (last != nullptr && last->tile == next.tile && last->byte == next.byte &&
          last->value == next.value && last->from + last->count == next.from &&
          last->to + last->count == next.to) {
        last->count += next.count;
        last->flip |= next.flip;
      } else {
        joined.push_back(next);
      }
    }
    runs = std::move(joined);
  }

  int64_t WordsPerRoute() const { return padded_ ? 3 : 2; }

  // Every byte gets as many runs as any has, and the spare ones have no bits.
  void AddTable() {
    for (std::vector<BitRun>& runs : runs_) {
      JoinNeighbours(runs);
      depth_ = std::max(depth_, std::ssize(runs));
    }
    std::vector<uint32_t> table;
    for (std::vector<BitRun>& runs : runs_) {
      runs.resize(depth_);
      for (const BitRun& run : runs) {
        const uint32_t mask = ((1U << run.count) - 1) << run.to;
        table.push_back(run.byte);
        table.push_back(run.tile << 24 | (8 + run.from - run.to) << 16 | run.flip << 8 | mask);
        if (padded_) table.push_back(run.value);
      }
    }
    body_.AddConstants(table);
  }

  std::string ValueOf(const TileByte& byte) {
    const auto [unit_row, row] = Divide(body_, byte.row, tiles_.rows);
    const auto [unit_column, column] = Divide(body_, byte.column, tiles_.columns);
    const ValuePlace unit = {byte.matrix, unit_row * unit_.rows, unit_column * unit_.columns};
    const Index entry = (row * tiles_.columns + column) * own_.bytes + byte.in_tile;
    const int64_t count = depth_ * WordsPerRoute();
    LaneOffsets places;
    for (int64_t i = 0; i < count; ++i) places.push_back(entry * count + i);
    const auto words = ArrayCode{"constants", dialect::kGlobal, "uint", true}.Load(body_, places);
    std::string value = "0";
    for (int64_t i = 0; i < count; i += WordsPerRoute()) {
      const std::string& run = words[i + 1];
      std::string start;
      for (const int kind : kinds_) {
        const std::string own = NameOf(body_, reader_.ByteOffset(kind, unit, 0));
        start = start.empty() ? own : Cat(run, " >> 24 == ", kind, " ? ", own, " : ", start);
      }
      std::string is_value(kAlways);  // The numbers of padding are 0.
      if (padded_) {
        const Index index = Index::Variable(words[i + 2], unit_.rows * unit_.columns - 1);
        const auto [own_row, own_column] = Divide(body_, index, unit_.columns);
        is_value = IsBelow(body_, {unit.row + own_row, unit.column + own_column},
                           {to_.size.rows, to_.size.columns});
      }
      value += Cat(" | (", is_value, " ? (t1[(", start, ") + ", words[i], "] << 8 >> (", run,
                   " >> 16 & 15) ^ ", run, " >> 8) & ", run, " : 0)");
    }
    return value;
  }

  const KernelOperand& source_;
  const KernelOperand& destination_;
  const PlanePlacement& to_;
  int tile_;
  const DeviceTuning& tuning_;
  KernelBody body_;
  FieldReader reader_;
  const Encoding::Tile& own_;
  Extents unit_;
  Extents tiles_;                          // In a unit.
  bool padded_;                            // The last units reach past the matrix.
  std::vector<std::vector<BitRun>> runs_;  // For each byte of the tiles in a unit.
  std::set<int> kinds_;                    // Of the source's tiles that they come from.
  int64_t depth_ = 0;                      // The most runs that a byte has.
};

}  // namespace

bool FitsRepackTable(const PlanePlacement& from, const PlanePlacement& to) {
  constexpr int64_t kMostValues = 1 << 16;
  const Extents unit = CommonUnit(from.encoding(), to.encoding());
  const auto has_only_whole_tiles = [](const PlanePlacement& placement) {
    const auto has_rest = [](const auto& tiles) { return tiles.rest.count.rows > 0; };
    return !placement.has_holes() && std::ranges::none_of(placement.tiles, has_rest);
  };
  const Encoding& target = to.encoding();
  const bool pads_with_zeros = target.filling == Encoding::Filling{} &&
                               std::ranges::none_of(target.fields, &Encoding::Field::inverted);
  return CappedProduct(unit.rows, unit.columns) <= kMostValues && has_only_whole_tiles(from) &&
         has_only_whole_tiles(to) && (pads_with_zeros || to.FillsUnits()) &&
         std::ranges::all_of(from.planes, [](const PlanePlacement::Plane& plane) {
           return plane.rows * plane.row_bytes <= UINT32_MAX;
         });
}

KernelSource WriteRepackKernel(const KernelOperand& source, const KernelOperand& destination,
                               const FieldOrigins& origins, int tile, const DeviceTuning& tuning) {
  return RepackWriter(source, destination, tile, tuning).Write(origins);
}

}  // namespace tfmt::opencl
