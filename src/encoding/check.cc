// The checks that make an encoding safe to compute with. It may come from a file.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "absl/strings/ascii.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "encoding/encoding.h"
#include "layout/map_checks.h"

namespace tfmt {
namespace {

absl::Status CheckCount(size_t count, size_t limit, std::string_view what) {
  if (count <= limit) return absl::OkStatus();
  return Invalid(count, " ", what, " are past the limit of ", limit);
}

template <typename Items>
bool HasIndex(const Items& items, int index) {
  return index >= 0 && index < std::ssize(items);
}

template <typename Items>
absl::Status CheckNames(const Items& items, std::string_view what) {
  std::set<std::string_view> seen;
  for (const auto& item : items) {
    const std::string& name = item.name;
    const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
    if (name.empty() || name.size() > kLongestEncodingName || absl::ascii_isdigit(name[0]) ||
        !std::all_of(name.begin(), name.end(), allowed)) {
      return Invalid("the ", what, " ", Quoted(name), " must be named in at most ",
                     kLongestEncodingName, " letters, digits and '_', and not start with a digit");
    }
    if (!seen.insert(name).second) return Invalid("two ", what, "s are called ", Quoted(name));
  }
  return absl::OkStatus();
}

absl::Status CheckTiles(Encoding& encoding) {
  encoding.unit = {};
  double bits_per_value = 0;
  for (const Encoding::Tile& tile : encoding.tiles) {
    if (!HasIndex(encoding.planes, tile.plane)) return Invalid("a tile has no plane");
    if (tile.bytes < 1 || tile.bytes > kMaxTileBytes) {
      return Invalid("a tile must have from 1 to ", kMaxTileBytes, " bytes, not ", tile.bytes);
    }
    for (const auto axis : {&Extents::rows, &Extents::columns}) {
      const int64_t extent = tile.size.*axis;
      const bool sane = extent >= 0 && extent <= kMaxUnitValues;
      if (sane && extent != kWholeAxis) encoding.unit.*axis = std::lcm(encoding.unit.*axis, extent);
      if (!sane || CappedProduct(encoding.unit.rows, encoding.unit.columns) > kMaxUnitValues) {
        return Invalid("the tile sizes must have a common multiple of at most ", kMaxUnitValues,
                       " values");
      }
    }
    if (const int64_t values = tile.size.rows * tile.size.columns; values != 0) {
      bits_per_value += 8.0 * static_cast<double>(tile.bytes) / static_cast<double>(values);
    }
    if (encoding.flat && tile.size.rows != 1)
      return Invalid("a flat encoding has tiles of one row");
  }
  // Otherwise a small file could pose as a huge tensor.
  if (bits_per_value < 0.5)
    return Invalid("the tiles must store at least half a bit for each value");
  for (int number = 0; number < std::ssize(encoding.planes); ++number) {
    const Encoding::Plane& plane = encoding.planes[number];
    TFMT_RETURN_IF_ERROR(CheckDType(plane.dtype));
    const Encoding::Tile* first = nullptr;
    for (const Encoding::Tile& tile : encoding.tiles) {
      if (tile.plane != number) continue;
      if (first != nullptr && (plane.column_major || first->size.rows != tile.size.rows)) {
        return Invalid("the tiles of plane ", plane.name,
                       " can share it only if it is row-major and they have equally many rows");
      }
      if (BitWidth(plane.dtype) < 8 || tile.bytes * 8 % BitWidth(plane.dtype) != 0) {
        return Invalid("plane ", plane.name,
                       " needs a dtype of whole bytes that divides its tile of ", tile.bytes,
                       " bytes, not ", plane.dtype);
      }
      first = &tile;
    }
    if (first == nullptr) return Invalid("plane ", plane.name, " has no tile");
  }
  return absl::OkStatus();
}

// How many neighbours along an axis of a tile share their bits.
absl::StatusOr<int64_t> CellAlong(const std::vector<Encoding::BitDigit>& digits, int64_t extent,
                                  std::string_view what) {
  if (digits.empty()) return extent;
  TFMT_RETURN_IF_ERROR(CheckCount(digits.size(), kMaxBitDigits, "digits"));
  int64_t covered = 1;
  int64_t cell = 1;
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    if (digit->size < 1 || digit->stride < -8 * kMaxTileBytes ||
        digit->stride > 8 * kMaxTileBytes) {
      return Invalid("the digit ", digit->size, ":", digit->stride,
                     " has a size below 1, or a stride that is larger than any tile");
    }
    const bool shares = cell == covered && (digit->stride == 0 || digit->size == 1);
    covered = CappedProduct(covered, digit->size);
    if (shares) cell = covered;
  }
  if (covered == extent) return cell;
  if (extent == kWholeAxis)
    return Invalid("its tile spans all ", what, ", so it cannot have digits for them");
  return Invalid("the sizes in its ", what == "rows" ? "n" : "k", "(...) cover ", covered, " ",
                 what, ", but its tile has ", extent);
}

absl::Status CompleteField(const Encoding& encoding, Encoding::Field& field) {
  if (!HasIndex(encoding.tiles, field.tile)) return Invalid("it has no tile");
  TFMT_RETURN_IF_ERROR(CheckDType(field.dtype));
  TFMT_RETURN_IF_ERROR(CheckCount(field.parts.size(), kMaxTiles, "parts"));
  const Extents tile = encoding.tiles[field.tile].size;
  field.bits = 0;
  for (const Encoding::Part& part : field.parts) {
    if (part.bits < 1 || part.bits > 32) return Invalid("a part cannot have ", part.bits, " bits");
    if (part.first < 0 || part.first > 8 * kMaxTileBytes) {
      return Invalid("bit ", part.first, " is outside its tile");
    }
    Extents cell;
    TFMT_ASSIGN_OR_RETURN(cell.rows, CellAlong(part.rows, tile.rows, "rows"));
    TFMT_ASSIGN_OR_RETURN(cell.columns, CellAlong(part.columns, tile.columns, "columns"));
    if (field.bits > 0 && cell != field.cell) {
      return Invalid("one part is shared by ", ExtentsText(field.cell), " values, and another by ",
                     ExtentsText(cell));
    }
    field.cell = cell;
    field.bits += static_cast<int>(part.bits);
  }
  const int width = BitWidth(field.dtype);
  const int narrowest = field.bits <= 8 ? 8 : field.bits <= 16 ? 16 : 32;
  if (field.bits < 1 || field.bits > 32 || field.dtype == DType::kBool ||
      width != (IsFloat(field.dtype) ? field.bits : narrowest)) {
    return Invalid("its ", field.bits, " bits do not make a ", field.dtype, " of up to 32 bits");
  }
  return absl::OkStatus();
}

// `owners` has the field that holds each bit of the tile, or -1.
absl::Status ClaimBits(const Encoding& encoding, int number, std::vector<int8_t>& owners) {
  const Encoding::Field& field = encoding.fields[number];
  const Extents cells = encoding.CellsPerTile(field);
  for (int64_t i = 0; i < cells.rows * cells.columns; ++i) {
    for (const Encoding::Part& part : field.parts) {
      const int64_t first = Encoding::BitOf(part, i / cells.columns * field.cell.rows,
                                            i % cells.columns * field.cell.columns);
      for (int64_t bit = first; bit < first + part.bits; ++bit) {
        if (bit < 0 || bit >= std::ssize(owners)) {
          return Invalid("it reaches bit ", bit, ", but its tile of ",
                         CountText(std::ssize(owners) / 8, "byte"), " has only bits 0 to ",
                         owners.size() - 1);
        }
        if (owners[bit] >= 0) {
          return Invalid(
              "it overlaps ",
              owners[bit] == number ? "itself" : Cat("field ", encoding.fields[owners[bit]].name),
              " at bit ", bit, "; positions and strides count bits");
        }
        owners[bit] = static_cast<int8_t>(number);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTable(const Encoding::Table& table) {
  TFMT_RETURN_IF_ERROR(CheckCount(table.values.size(), kMaxTableValues, "values"));
  if (table.width < 1 || table.width > std::ssize(table.values)) {
    return Invalid("its ", table.values.size(), " values are too few for entries of width ",
                   table.width);
  }
  const auto finite = [](float value) { return std::isfinite(value); };
  if (std::all_of(table.values.begin(), table.values.end(), finite)) return absl::OkStatus();
  return Invalid("its values must be finite");
}

absl::Status CheckLookUp(const Encoding& encoding, const Encoding::Node& node, bool in_code) {
  if (!HasIndex(encoding.tables, node.table)) return Invalid("it names no table");
  const Encoding::Field& field = encoding.fields[node.field];
  const Encoding::Table& table = encoding.tables[node.table];
  if (IsSigned(field.dtype) || IsFloat(field.dtype)) {
    return Invalid("field ", field.name, " must be unsigned to index a table");
  }
  if (std::ssize(table.values) != table.width << field.bits) {
    return Invalid("field ", field.name, " needs a table of ", table.width << field.bits,
                   " values, but ", table.name, " has ", table.values.size());
  }
  if (table.width == 1 || (in_code && field.cell == Extents{1, table.width}))
    return absl::OkStatus();
  return Invalid("table ", table.name, " has entries of ", table.width,
                 " values, so only the code can use it, with a field that 1x", table.width,
                 " values share");
}

absl::Status CheckTerm(Encoding& encoding, int term) {
  TFMT_RETURN_IF_ERROR(CheckCount(encoding.terms[term].size(), kMaxTermNodes, "operations"));
  int depth = 0;
  for (const Encoding::Node& node : encoding.terms[term]) {
    if (node.op > Encoding::Instruction::kMultiply) return Invalid("it has an unknown operation");
    if (!std::isfinite(node.number)) return Invalid("its numbers must be finite");
    depth += node.op < Encoding::Instruction::kNegate    ? 1
             : node.op == Encoding::Instruction::kNegate ? 0
                                                         : -1;
    if (depth < 1) return Invalid("an operation lacks its operands");
    if (!node.reads_field()) continue;
    if (!HasIndex(encoding.fields, node.field)) return Invalid("it names no field");
    Encoding::Field& field = encoding.fields[node.field];
    if (field.sum_of != -1 || (!IsFloat(field.dtype) && field.bits > 16)) {
      return Invalid("field ", field.name,
                     " must be a float or an integer of up to 16 bits, and cannot be a sum");
    }
    field.carried = false;
    if (node.op == Encoding::Instruction::kLookUp) {
      TFMT_RETURN_IF_ERROR(CheckLookUp(encoding, node, term == kCode));
    }
  }
  return depth > 1 ? Invalid("it has operands left over") : absl::OkStatus();
}

absl::Status CheckSum(const Encoding& encoding, const Encoding::Field& sum) {
  if (HasIndex(encoding.fields, sum.sum_of)) {
    const Encoding::Field& addend = encoding.fields[sum.sum_of];
    if (addend.sum_of == -1 && !IsFloat(addend.dtype) && addend.bits <= 16 &&
        addend.cell == Extents{} && sum.cell.rows == 1) {
      return absl::OkStatus();
    }
  }
  return Invalid("field ", sum.name,
                 " can only sum, along one row, integers of up to 16 bits that each value has");
}

absl::Status CheckGroups(Encoding& encoding) {
  if (!HasIndex(encoding.fields, encoding.groups)) return Invalid("'groups' does not name a field");
  Encoding::Field& groups = encoding.fields[encoding.groups];
  if (IsFloat(groups.dtype) || !groups.carried || groups.cell != Extents{kWholeAxis, 1} ||
      encoding.pad) {
    return Invalid(
        "'groups' needs an integer field that nothing else uses, in a tile of *x1, and cannot be "
        "combined with 'pad'");
  }
  groups.carried = false;
  std::set<int64_t> widths;
  for (const int term : {kZero, kScale, kOffset}) {
    for (const Encoding::Node& node : encoding.terms[term]) {
      if (node.reads_field()) widths.insert(encoding.fields[node.field].cell.columns);
    }
  }
  if (widths.size() == 1 && !widths.contains(kWholeAxis)) return absl::OkStatus();
  return Invalid("with groups, the fields of zero, scale and offset need one group size");
}

}  // namespace

absl::Status CompleteEncoding(Encoding& encoding) {
  TFMT_RETURN_IF_ERROR(CheckCount(encoding.planes.size(), kMaxTiles, "planes"));
  TFMT_RETURN_IF_ERROR(CheckCount(encoding.tiles.size(), kMaxTiles, "tiles"));
  TFMT_RETURN_IF_ERROR(CheckCount(encoding.tables.size(), kMaxTiles, "tables"));
  TFMT_RETURN_IF_ERROR(CheckCount(encoding.fields.size(), kMaxFields, "fields"));
  TFMT_RETURN_IF_ERROR(CheckNames(encoding.planes, "plane"));
  TFMT_RETURN_IF_ERROR(CheckNames(encoding.tables, "table"));
  TFMT_RETURN_IF_ERROR(CheckNames(encoding.fields, "field"));
  TFMT_RETURN_IF_ERROR(CheckTiles(encoding));
  std::vector<std::vector<int8_t>> owners;
  for (const Encoding::Tile& tile : encoding.tiles) owners.emplace_back(8 * tile.bytes, -1);
  for (int number = 0; number < std::ssize(encoding.fields); ++number) {
    Encoding::Field& field = encoding.fields[number];
    absl::Status status = CompleteField(encoding, field);
    if (status.ok()) status = ClaimBits(encoding, number, owners[field.tile]);
    TFMT_RETURN_IF_ERROR(Within(Cat("field ", field.name), status));
    field.carried = field.sum_of == -1;
  }
  for (const Encoding::Field& field : encoding.fields) {
    if (field.sum_of != -1) TFMT_RETURN_IF_ERROR(CheckSum(encoding, field));
  }
  for (const Encoding::Table& table : encoding.tables) {
    TFMT_RETURN_IF_ERROR(Within(Cat("table ", table.name), CheckTable(table)));
  }
  if (encoding.terms[kCode].empty()) return Invalid("the formula needs a code, such as 'code q'");
  for (int term = 0; term < kTermCount; ++term) {
    TFMT_RETURN_IF_ERROR(Within(Cat("the ", kTermNames[term]), CheckTerm(encoding, term)));
  }
  if (encoding.fit.rule > Encoding::Rule::kSearch ||
      encoding.fit.rounding > Encoding::Rounding::kHalfAway) {
    return Invalid("its rule for quantizing is unknown to this version of tfmt");
  }
  return encoding.groups == -1 ? absl::OkStatus() : CheckGroups(encoding);
}

}  // namespace tfmt
