// The reference for encodings, a bit at a time.

#include <cmath>

#include "encoding/placement.h"
#include "reference/reference.h"

namespace tfmt::reference {
namespace {

class EncodedReader {
 public:
  EncodedReader(const Tensor& tensor, int64_t index)
      : bytes_(tensor.storage().data),
        placement_(*tensor.layout().map().placement),
        encoding_(placement_.encoding()),
        matrix_(index / placement_.size.columns / placement_.size.rows),
        row_(index / placement_.size.columns % placement_.size.rows),
        column_(index % placement_.size.columns) {}

  float Value() const {
    float value = *TermAt(kCode);
    if (const auto zero = TermAt(kZero)) value -= *zero;
    if (const auto scale = TermAt(kScale)) value *= *scale;
    if (const auto offset = TermAt(kOffset)) value += *offset;
    return value;
  }

  // Whether a derived field holds what its expression gives.
  bool Holds(const Encoding::Field& field) const {
    const Encoding::Node* last = &field.derivation.back();
    const double wanted = Derivation(field, last, column_);
    const Real number = NumberAt(field, column_);
    if (IsFloat(field.dtype)) {
      const Real rounded = Decode(field.dtype, Encode(field.dtype, wanted));
      return number == rounded || (std::isnan(number) && std::isnan(rounded));
    }
    const Real range = std::ldexp(Real{1}, field.bits);
    const Real whole = std::isfinite(wanted) ? std::fmod(std::nearbyint(wanted), range) : 0;
    return std::fmod(whole - number, range) == 0;
  }

 private:
  // The value at `column` of the expression that ends at `last`, which moves to just before it.
  double Derivation(const Encoding::Field& field, const Encoding::Node*& last,
                    int64_t column) const {
    using enum Encoding::Instruction;
    const Encoding::Node& node = *last;
    if (last != field.derivation.data()) --last;
    if (node.op == kNumber) return node.number;
    if (node.reads_field()) {
      const auto number = static_cast<double>(NumberAt(encoding_.fields[node.field], column));
      return node.op == kField ? number
                               : encoding_.tables[node.table].values[static_cast<size_t>(number)];
    }
    if (node.op == kNegate) return -Derivation(field, last, column);
    if (node.op == kSum) {
      const int64_t columns = placement_.size.columns;
      const int64_t width = field.cell.columns == kWholeAxis ? columns : field.cell.columns;
      const int64_t first = column - column % width;
      const Encoding::Node* const operand = last;
      double sum = 0;
      for (int64_t k = first; k < std::min(first + width, columns); ++k)
        sum += Derivation(field, last = operand, k);
      return sum;
    }
    const double b = Derivation(field, last, column);
    const double a = Derivation(field, last, column);
    return node.op == kAdd ? a + b : node.op == kSubtract ? a - b : a * b;
  }

  // Whether the row is in the rest of the plane of `tile`.
  bool InRest(const Encoding::Tile& tile) const {
    return encoding_.planes[tile.plane].rest_rows != 0 &&
           row_ / tile.size.rows == placement_.size.rows / tile.size.rows;
  }

  // The byte of its matrix at which the tile of this kind that holds `column` starts. It adds up
  // all tiles before that one, as if the plane were not column-major.
  int64_t TileStart(int kind, int64_t column) const {
    const auto index = [](int64_t at, int64_t size) { return size == kWholeAxis ? 0 : at / size; };
    const Encoding::Tile& own = encoding_.tiles[kind];
    const Encoding::Plane& plane = encoding_.planes[own.plane];
    const int64_t columns = placement_.size.columns / placement_.run * placement_.run_pitch;
    const bool in_rest = InRest(own);
    const bool by_columns = plane.order == Encoding::Order::kByColumns;
    const int64_t first_row = in_rest ? row_ - row_ % own.size.rows : 0;
    int64_t start = 0;
    for (int other = 0; other < std::ssize(encoding_.tiles); ++other) {
      Encoding::Tile tile = encoding_.tiles[other];
      if (tile.plane != own.plane) continue;
      const int64_t across = index(columns - 1, tile.size.columns) + 1;
      start += index(first_row, tile.size.rows) * across * tile.bytes;
      if (in_rest) tile = encoding_.RestOf(tile);
      const int64_t down = index(placement_.size.rows - first_row - 1, tile.size.rows) + 1;
      const int64_t i = index(row_ - first_row, tile.size.rows);
      const int64_t j = index(column, tile.size.columns);
      const int64_t earlier = other < kind ? 1 : 0;
      const int64_t same = other == kind ? 1 : 0;
      if (in_rest && plane.rest_by_columns) {
        start += (earlier * down * across + same * (j * down + i)) * tile.bytes;
      } else if (by_columns) {
        start += ((j + earlier) * down + same * i) * tile.bytes;
      } else {
        start += ((i + earlier) * across + same * j) * tile.bytes;
      }
    }
    return start;
  }

  // Bit `bit` of the array of plane `number`, before any transposing.
  bool BitAt(int number, int64_t bit) const {
    const PlanePlacement::Plane& plane = placement_.planes[number];
    const int64_t word = BitWidth(encoding_.planes[number].dtype) / 8;
    int64_t at = bit / 8;
    if (encoding_.planes[number].order == Encoding::Order::kColumnMajor)
      at = (at % plane.row_bytes / word * plane.rows + at / plane.row_bytes) * word + at % word;
    const std::byte byte = bytes_[plane.offset + matrix_ * plane.rows * plane.row_bytes + at];
    return (std::to_integer<int>(byte) >> bit % 8 & 1) != 0;
  }

  Real NumberAt(const Encoding::Field& field, int64_t column) const {
    column = column / placement_.run * placement_.run_pitch + column % placement_.run;
    const Encoding::Tile& tile = encoding_.tiles[field.tile];
    const int64_t start = 8 * TileStart(field.tile, column);
    uint64_t bits = 0;
    int width = 0;
    for (const Encoding::Part& part : InRest(tile) ? field.rest_parts : field.parts) {
      const int64_t first = start + Encoding::BitOf(part, row_, column);
      for (int64_t i = 0; i < part.bits; ++i)
        bits |= uint64_t{BitAt(tile.plane, first + i)} << width++;
    }
    bits ^= field.inverted;
    if (IsFloat(field.dtype)) return Decode(field.dtype, bits);
    const bool negative = IsSigned(field.dtype) && 2 * bits >> width != 0;
    return static_cast<Real>(bits) - (negative ? static_cast<Real>(uint64_t{1} << width) : 0);
  }

  std::optional<float> TermAt(int term) const {
    std::vector<float> stack;
    for (const Encoding::Node& node : encoding_.terms[term]) {
      if (node.op == Encoding::Instruction::kNumber) {
        stack.push_back(node.number);
      } else if (node.reads_field()) {
        stack.push_back(Operand(node, term != kCode && encoding_.groups >= 0));
      } else if (node.op == Encoding::Instruction::kNegate) {
        stack.back() = -stack.back();
      } else {
        const float b = stack.back();
        stack.pop_back();
        const float a = stack.back();
        stack.back() = node.op == Encoding::Instruction::kAdd        ? a + b
                       : node.op == Encoding::Instruction::kSubtract ? a - b
                                                                     : a * b;
      }
    }
    return stack.empty() ? std::nullopt : std::optional(stack.back());
  }

  float Operand(const Encoding::Node& node, bool by_group) const {
    const Encoding::Field& field = encoding_.fields[node.field];
    const int64_t column =
        by_group ? static_cast<int64_t>(NumberAt(encoding_.fields[encoding_.groups], column_)) *
                       field.cell.columns
                 : column_;
    const Real number = NumberAt(field, column);
    if (node.op == Encoding::Instruction::kField) return static_cast<float>(number);
    const Encoding::Table& table = encoding_.tables[node.table];
    return table.values[static_cast<int64_t>(number) * table.width + column % table.width];
  }

  const std::byte* bytes_;
  const PlanePlacement& placement_;
  const Encoding& encoding_;
  int64_t matrix_;
  int64_t row_;
  int64_t column_;
};

}  // namespace

float EncodedValue(const Tensor& encoded, int64_t index) {
  return EncodedReader(encoded, index).Value();
}

std::string WrongDerivedField(const Tensor& encoded) {
  const PlanePlacement& placement = *encoded.layout().map().placement;
  const auto [rows, columns] = placement.size;
  for (const Encoding::Field& field : placement.encoding().fields) {
    const int64_t step = field.cell.columns == kWholeAxis ? columns : field.cell.columns;
    for (int64_t row = 0; row < placement.matrices * rows && field.is_derived(); ++row) {
      for (int64_t column = 0; column < columns; column += step) {
        if (!EncodedReader(encoded, row * columns + column).Holds(field)) return field.name;
      }
    }
  }
  return "";
}

}  // namespace tfmt::reference
