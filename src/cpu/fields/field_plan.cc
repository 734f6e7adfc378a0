#include "cpu/fields/field_plan.h"

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/table_lock.h"
#include "cpu/kernels/dispatch.h"

namespace tfmt {
namespace {

using BitRoutes = std::vector<BitMover::BitRoute>;

// Returns the T that is kept for these encodings on the current target, or keeps `make()`.
template <typename T, typename Make>
absl::StatusOr<std::shared_ptr<const T>> Kept(Format from, Format to, Make make) {
  constexpr size_t kMostKept = 64;
  using Key = std::tuple<const Encoding*, const Encoding*, Simd>;
  static auto& kept = *new std::map<Key, std::shared_ptr<const T>>;
  const Key key = {EncodingOf(from), EncodingOf(to), CurrentSimd()};
  if (const auto lock = LockTables(); kept.contains(key)) return kept[key];
  TFMT_ASSIGN_OR_RETURN(std::shared_ptr<const T> made, make());
  const auto lock = LockTables();
  if (kept.size() > kMostKept) kept.clear();
  return kept[key] = std::move(made);
}

// Links each bit of `field` in its tile, which is array 0, to its place in the cells. Each number
// goes to `copies` cells. Each row of cells is an array of its own, which is added to `row_bytes`.
void LinkField(const Encoding& encoding, const Encoding::Field& field, int64_t copies,
               std::vector<int64_t>& row_bytes, BitRoutes& links) {
  const Extents cells = encoding.CellsPerTile(field);
  for (int64_t row = 0; row < cells.rows; ++row) {
    const auto array = static_cast<int>(row_bytes.size());
    row_bytes.push_back(cells.columns * copies * NumberBytes(field));
    for (int64_t i = 0; i < cells.columns * copies; ++i) {
      for (int bit = 0; bit < field.bits; ++bit) {
        links.push_back({{0, BitInTile(field.parts, row * field.cell.rows,
                                       i / copies * field.cell.columns, bit)},
                         {array, 8 * i * NumberBytes(field) + bit},
                         (FlipOf(field) >> bit & 1) != 0});
      }
    }
  }
}

// The arrays that hold a unit of `encoding`.
struct UnitArrays {
  UnitArrays(const Encoding& encoding, Extents unit) : encoding(encoding) {
    for (const Encoding::Tile& tile : encoding.tiles) {
      first_array.push_back(static_cast<int>(bytes.size()));
      bytes.insert(bytes.end(), unit.rows / tile.size.rows,
                   unit.columns / tile.size.columns * tile.bytes);
    }
  }

  // Bit `bit` of the number that `field` has for the value at (row, column) of the unit.
  BitMover::Bit Find(const Encoding::Field& field, int64_t row, int64_t column, int bit) const {
    const Encoding::Tile& tile = encoding.tiles[field.tile];
    return {first_array[field.tile] + static_cast<int>(row / tile.size.rows),
            column / tile.size.columns * tile.bytes * 8 + BitInTile(field.parts, row, column, bit)};
  }

  const Encoding& encoding;
  std::vector<int> first_array;  // For each kind of tile.
  std::vector<int64_t> bytes;    // Of a record of each array.
};

std::optional<BitMover> NewRepacker(const FieldPlan& from, const FieldPlan& to,
                                    const FieldOrigins& origins) {
  // Larger units take long to plan, and have more terms than the cache holds.
  constexpr int64_t kMostValues = 4096;
  const Extents unit = Finest(from.encoding.unit, to.encoding.unit);
  if (CappedProduct(unit.rows, unit.columns) > kMostValues) return std::nullopt;
  for (const auto axis : kBothAxes) {
    if (from.Spans(axis) || to.Spans(axis)) return std::nullopt;
  }
  const UnitArrays sources(from.encoding, unit);
  const UnitArrays targets(to.encoding, unit);
  // The mover would take many units as one, and a row would have too few of those.
  if (std::min(std::ranges::min(sources.bytes), std::ranges::min(targets.bytes)) < kChunkBytes)
    return std::nullopt;
  BitRoutes links;
  for (size_t i = 0; i < origins.size(); ++i) {
    const Encoding::Field& source = from.encoding.fields[origins[i]];
    const Encoding::Field& target = to.encoding.fields[i];
    if (source.cell != target.cell) return std::nullopt;
    for (const Rect& cell : Split({.size = unit}, target.cell)) {
      const auto [row, column] = cell.first;
      for (int bit = 0; bit < target.bits; ++bit) {
        links.push_back({sources.Find(source, row, column, bit),
                         targets.Find(target, row, column, bit),
                         ((FlipOf(source) ^ FlipOf(target)) >> bit & 1) != 0});
      }
    }
  }
  return BitMover(sources.bytes, targets.bytes, links);
}

}  // namespace

std::shared_ptr<const FieldPlan> FieldPlan::For(Format format) {
  return *Kept<FieldPlan>(format, format, [&]() -> absl::StatusOr<std::shared_ptr<FieldPlan>> {
    return std::make_shared<FieldPlan>(format);
  });
}

FieldPlan::FieldPlan(Format format)
    : format(format),
      encoding(*EncodingOf(format)),
      formula(encoding),
      lanes(FloatLanes()),
      whole_code(IsWholeTerm(encoding, kZero) ? ByteCodeOf(encoding) : std::nullopt),
      transposed(!std::ranges::all_of(encoding.planes, &Encoding::Plane::by_rows)),
      all_in_rows(!transposed && !encoding.axes.aligned &&
                  std::ranges::none_of(encoding.planes, &Encoding::Plane::rest_rows)),
      has_derived(std::ranges::any_of(encoding.fields, &Encoding::Field::is_derived)) {
  for (const int term : {kZero, kScale, kOffset}) {
    for (const Encoding::Node& node : encoding.terms[term]) {
      if (node.reads_field())
        group_columns_ = std::gcd(group_columns_, encoding.fields[node.field].cell.columns);
    }
  }
  for (const Encoding::Field& field : encoding.fields) {
    const bool sums = std::ranges::any_of(field.derivation, &Encoding::Node::is_sum);
    sums_whole_rows = sums_whole_rows || (sums && field.cell.columns == kWholeAxis);
  }
  PickCodeAccess();
}

void FieldPlan::PickCodeAccess() {
  const int number = SoleCodeField(encoding);
  if (number < 0 || encoding.fields[number].bits > 8) return;
  const Encoding::Field& field = encoding.fields[number];
  code_field = number;
  loader = PickLoader(encoding, field, lanes);
  if (field.bits <= 4 && lanes > 1) {
    Arena arena;
    const Cells all = formula[kCode].RunOnAll(number, arena);
    levels.emplace();
    for (int i = 0; i < 16; ++i) (*levels)[i] = all.floats()[i % all.size()];
  }
  const Encoding::Tile& tile = encoding.tiles[field.tile];
  int64_t filled = Area(tile.size) * field.bits;
  for (const Encoding::Field& other : encoding.fields) {
    if (other.tile == field.tile && &other != &field && IsPlain(other)) filled += other.bits;
  }
  if (filled == 8 * tile.bytes && !has_derived) storer = PickStorer(encoding, field, lanes);
}

bool FieldPlan::IsPlain(const Encoding::Field& field) const {
  return field.parts.size() == 1 && field.bits == 8 * NumberBytes(field) && FlipOf(field) == 0 &&
         field.cell == encoding.tiles[field.tile].size && field.parts[0].first % 8 == 0;
}

int64_t FieldPlan::GroupColumns(const Encoding::Field& field) const {
  constexpr int64_t kMostCopies = 16;
  const int64_t own = field.cell.columns;
  const bool repeats = group_columns_ >= kWindowCodes && own % group_columns_ == 0 &&
                       own != kWholeAxis && own <= kMostCopies * group_columns_;
  return repeats ? group_columns_ : own;
}

bool FieldPlan::Spans(int64_t Extents::*axis) const {
  return std::ranges::any_of(
      encoding.tiles, [&](const Encoding::Tile& tile) { return tile.size.*axis == kWholeAxis; });
}

const BitMover& FieldPlan::Reader(int field, int64_t cell_columns) const {
  const Encoding::Field& own = encoding.fields[field];
  const bool repeats = cell_columns != own.cell.columns;
  assert(!repeats || cell_columns == GroupColumns(own));
  return readers_[2 * field + int{repeats}].Get([&] {
    std::vector<int64_t> row_bytes;
    BitRoutes links;
    LinkField(encoding, own, repeats ? own.cell.columns / cell_columns : 1, row_bytes, links);
    return BitMover({encoding.tiles[own.tile].bytes}, row_bytes, links);
  });
}

const BitMover& FieldPlan::Writer(int tile) const {
  return writers_[tile].Get([&] {
    std::vector<int64_t> row_bytes;
    BitRoutes links;
    for (const Encoding::Field& field : encoding.fields) {
      if (field.tile == tile) LinkField(encoding, field, 1, row_bytes, links);
    }
    for (BitMover::BitRoute& link : links) std::swap(link.from, link.to);
    return BitMover(row_bytes, {encoding.tiles[tile].bytes}, links);
  });
}

BitMover FieldPlan::NewRestMover(int tile, bool reads) const {
  const Encoding::Tile& whole = encoding.tiles[tile];
  const Encoding::Tile small = encoding.RestOf(whole);
  BitRoutes links;
  for (const Encoding::Field& field : encoding.fields) {
    if (field.tile != tile) continue;
    const Extents cells = encoding.CellsPerTile(field);
    for (int64_t i = 0; i < Area(cells); ++i) {
      const int64_t row = i / cells.columns * field.cell.rows;
      const int64_t column = i % cells.columns * field.cell.columns;
      for (int bit = 0; bit < field.bits; ++bit) {
        const BitMover::Bit in_rest = {static_cast<int>(row / small.size.rows),
                                       BitInTile(field.rest_parts, row, column, bit)};
        const BitMover::Bit in_whole = {0, BitInTile(field.parts, row, column, bit)};
        links.push_back({reads ? in_rest : in_whole, reads ? in_whole : in_rest, false});
      }
    }
  }
  const std::vector<int64_t> rows(whole.size.rows / small.size.rows, small.bytes);
  return reads ? BitMover(rows, {whole.bytes}, links) : BitMover({whole.bytes}, rows, links);
}

const BitMover& FieldPlan::RestReader(int tile) const {
  return rest_movers_[2 * tile].Get([&] { return NewRestMover(tile, true); });
}

const BitMover& FieldPlan::RestWriter(int tile) const {
  return rest_movers_[2 * tile + 1].Get([&] { return NewRestMover(tile, false); });
}

const absl::StatusOr<Quantizer>& FieldPlan::quantizer() const {
  return quantizer_.Get([&] { return Quantizer::Create(format, formula); });
}

absl::StatusOr<std::shared_ptr<const ExactPlan>> ExactPlan::For(Format from, Format to) {
  return Kept<ExactPlan>(from, to, [&]() -> absl::StatusOr<std::shared_ptr<ExactPlan>> {
    const std::shared_ptr<const FieldPlan> source = FieldPlan::For(from);
    const std::shared_ptr<const FieldPlan> target = FieldPlan::For(to);
    TFMT_ASSIGN_OR_RETURN(ExactConversion exact,
                          ExactConversion::Create(source->encoding, source->formula,
                                                  target->encoding, target->formula));
    Extents unit = Finest(source->encoding.unit, target->encoding.unit);
    if (CappedProduct(unit.rows, unit.columns) > kMaxUnitValues) unit = target->encoding.unit;
    const bool cannot_fail =
        CopiedOrigins(source->encoding, target->encoding) || exact.ShiftsWithoutFail();
    const std::optional<FieldOrigins> moved = MovedOrigins(source->encoding, target->encoding);
    return std::make_shared<ExactPlan>(
        ExactPlan{source, target, std::move(exact), unit, cannot_fail,
                  moved ? NewRepacker(*source, *target, *moved) : std::nullopt});
  });
}

}  // namespace tfmt
