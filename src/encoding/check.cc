// The checks that make the planes, tiles and fields of an encoding safe to compute with. It may
// come from a file.

#include "encoding/check.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/strings/ascii.h"
#include "base/arithmetic.h"
#include "layout/map_checks.h"

namespace tfmt {
namespace {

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
  if (encoding.tiles.empty()) return Invalid("the description has no tile");
  // Otherwise a small file could pose as a huge tensor.
  if (bits_per_value < 0.5)
    return Invalid("the tiles must store at least half a bit for each value");
  return absl::OkStatus();
}

absl::Status CheckRest(const Encoding::Plane& plane, const Encoding::Tile& tile) {
  const int64_t rows = plane.rest_rows;
  if (rows == 0) return absl::OkStatus();
  if (!plane.by_rows()) return Invalid("only a plane whose tiles lie by rows can have a rest");
  if (rows < 0 || rows >= tile.size.rows || tile.size.rows % rows != 0) {
    return Invalid("the ", rows,
                   " rows of a tile of its rest must be a proper divisor of those of ",
                   ExtentsText(tile.size));
  }
  if (tile.bytes * 8 * rows % (tile.size.rows * BitWidth(plane.dtype)) == 0)
    return absl::OkStatus();
  return Invalid("a tile of its rest would not be a whole number of ", plane.dtype);
}

absl::Status CheckPlane(const Encoding& encoding, int number) {
  const Encoding::Plane& plane = encoding.planes[number];
  TFMT_RETURN_IF_ERROR(CheckDType(plane.dtype));
  if (plane.rest_by_columns && plane.rest_rows == 0) return Invalid("its rest has no tile");
  const auto shared = plane.by_rows() ? &Extents::rows : &Extents::columns;
  const Encoding::Tile* first = nullptr;
  for (const Encoding::Tile& tile : encoding.tiles) {
    if (tile.plane != number) continue;
    if (first != nullptr && (plane.order == Encoding::Order::kColumnMajor ||
                             first->size.*shared != tile.size.*shared)) {
      return Invalid(
          "its tiles can share it only if it is row-major and they have equally many rows, or if "
          "it is by_columns and they have equally many columns");
    }
    if (BitWidth(plane.dtype) < 8 || tile.bytes * 8 % BitWidth(plane.dtype) != 0) {
      return Invalid("it needs a dtype of whole bytes that divides its tile of ", tile.bytes,
                     " bytes, not ", plane.dtype);
    }
    TFMT_RETURN_IF_ERROR(CheckRest(plane, tile));
    first = &tile;
  }
  return first == nullptr ? Invalid("it has no tile") : absl::OkStatus();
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

// What some parts say about their field.
struct FieldShape {
  friend bool operator==(const FieldShape&, const FieldShape&) = default;

  int bits = 0;
  Extents cell = {};
};

absl::StatusOr<FieldShape> ShapeOfParts(const std::vector<Encoding::Part>& parts, Extents tile) {
  FieldShape shape;
  for (const Encoding::Part& part : parts) {
    if (part.bits < 1 || part.bits > 32) return Invalid("a part cannot have ", part.bits, " bits");
    if (part.first < 0 || part.first > 8 * kMaxTileBytes) {
      return Invalid("bit ", part.first, " is outside its tile");
    }
    Extents cell;
    TFMT_ASSIGN_OR_RETURN(cell.rows, CellAlong(part.rows, tile.rows, "rows"));
    TFMT_ASSIGN_OR_RETURN(cell.columns, CellAlong(part.columns, tile.columns, "columns"));
    if (shape.bits > 0 && cell != shape.cell) {
      return Invalid("one part is shared by ", ExtentsText(shape.cell), " values, and another by ",
                     ExtentsText(cell));
    }
    shape = {shape.bits + static_cast<int>(part.bits), cell};
  }
  return shape;
}

absl::Status CheckRestParts(const Encoding& encoding, const Encoding::Field& field) {
  const Encoding::Tile& tile = encoding.tiles[field.tile];
  const bool has_rest = encoding.planes[tile.plane].rest_rows != 0;
  if (has_rest == field.rest_parts.empty())
    return Invalid("it must be given again after 'rest', exactly if its plane has one");
  if (!has_rest) return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(const FieldShape shape,
                        ShapeOfParts(field.rest_parts, encoding.RestOf(tile).size));
  if (shape == FieldShape{field.bits, field.cell}) return absl::OkStatus();
  return Invalid("it has ", field.bits, " bits for ", ExtentsText(field.cell), " values, but ",
                 shape.bits, " for ", ExtentsText(shape.cell), " in the rest");
}

absl::Status CompleteField(const Encoding& encoding, Encoding::Field& field) {
  if (!HasIndex(encoding.tiles, field.tile)) return Invalid("it has no tile");
  TFMT_RETURN_IF_ERROR(CheckDType(field.dtype));
  TFMT_RETURN_IF_ERROR(
      CheckCount(field.parts.size() + field.rest_parts.size(), kMaxTiles, "parts"));
  TFMT_ASSIGN_OR_RETURN(const FieldShape shape,
                        ShapeOfParts(field.parts, encoding.tiles[field.tile].size));
  field.bits = shape.bits;
  field.cell = shape.cell;
  const int width = BitWidth(field.dtype);
  const int narrowest = field.bits <= 8 ? 8 : field.bits <= 16 ? 16 : 32;
  if (field.bits < 1 || field.bits > 32 || field.dtype == DType::kBool ||
      width != (IsFloat(field.dtype) ? field.bits : narrowest)) {
    return Invalid("its ", field.bits, " bits do not make a ", field.dtype, " of up to 32 bits");
  }
  if (uint64_t{field.inverted} >> field.bits != 0)
    return Invalid("its mask ", field.inverted, " has more than its ", field.bits, " bits");
  return CheckRestParts(encoding, field);
}

// `owners` has the field that holds each bit of the tile, or -1.
absl::Status ClaimBits(const Encoding& encoding, int number, bool in_rest,
                       std::vector<int8_t>& owners) {
  const Encoding::Field& field = encoding.fields[number];
  const Encoding::Tile& whole = encoding.tiles[field.tile];
  const Encoding::Tile tile = in_rest ? encoding.RestOf(whole) : whole;
  owners.resize(8 * tile.bytes, -1);
  Extents cells = encoding.CellsPerTile(field);
  if (in_rest) cells.rows = tile.size.rows / field.cell.rows;
  for (int64_t i = 0; i < cells.rows * cells.columns; ++i) {
    for (const Encoding::Part& part : in_rest ? field.rest_parts : field.parts) {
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

absl::Status CompleteFields(Encoding& encoding) {
  std::array<std::vector<int8_t>, kMaxTiles> owners;
  std::array<std::vector<int8_t>, kMaxTiles> rest_owners;
  for (int number = 0; number < std::ssize(encoding.fields); ++number) {
    Encoding::Field& field = encoding.fields[number];
    absl::Status status = CompleteField(encoding, field);
    if (status.ok()) status = ClaimBits(encoding, number, false, owners[field.tile]);
    if (status.ok() && !field.rest_parts.empty())
      status = Within("in the rest", ClaimBits(encoding, number, true, rest_owners[field.tile]));
    TFMT_RETURN_IF_ERROR(Within(Cat("field ", field.name), status));
  }
  return absl::OkStatus();
}

absl::Status CheckAxes(const Encoding& encoding) {
  const auto& [rows, columns, aligned] = encoding.axes;
  if (rows.empty() && columns.empty() && !aligned) return absl::OkStatus();
  if (columns.empty() || encoding.flat)
    return Invalid("it needs an axis in k(...), and cannot be combined with 'flat'");
  std::set<int> seen;
  for (const std::vector<int>* list : {&rows, &columns}) {
    for (const int axis : *list) {
      if (axis < 0 || axis >= kMaxRank) return Invalid("there is no axis ", axis);
      if (!seen.insert(axis).second) return Invalid("it names axis ", axis, " twice");
    }
  }
  for (const Encoding::Field& field : encoding.fields) {
    if (!aligned || !encoding.pad || field.cell.columns <= 1) continue;
    return Invalid("with 'aligned' and 'pad', a number must belong to one column or to all, but ",
                   field.cell.columns, " share each of field ", field.name);
  }
  return absl::OkStatus();
}

Extents LeastMatrix(const Encoding& encoding) {
  Extents least = {1, encoding.unit.columns};
  for (const Encoding::Tile& tile : encoding.tiles) {
    const int64_t rest = encoding.planes[tile.plane].rest_rows;
    if (tile.size.rows != kWholeAxis)
      least.rows = std::lcm(least.rows, rest != 0 ? rest : tile.size.rows);
  }
  return least;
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
  for (int plane = 0; plane < std::ssize(encoding.planes); ++plane) {
    TFMT_RETURN_IF_ERROR(
        Within(Cat("plane ", encoding.planes[plane].name), CheckPlane(encoding, plane)));
  }
  encoding.least = LeastMatrix(encoding);
  TFMT_RETURN_IF_ERROR(CompleteFields(encoding));
  TFMT_RETURN_IF_ERROR(Within("matrix", CheckAxes(encoding)));
  return CompleteFormula(encoding);
}

}  // namespace tfmt
