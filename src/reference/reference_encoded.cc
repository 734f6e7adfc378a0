// The reference for encodings, a bit at a time.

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

 private:
  bool BitAt(int tile, int64_t column, int64_t bit) const {
    const auto& [number, size, tile_bytes] = encoding_.tiles[tile];
    const PlanePlacement::Plane& plane = placement_.planes[number];
    const int64_t row = size.rows == kWholeAxis ? 0 : row_ / size.rows;
    const int64_t in_row = placement_.runs[tile].offset + bit / 8 +
                           (size.columns == kWholeAxis ? 0 : column / size.columns * tile_bytes);
    const int64_t word = BitWidth(encoding_.planes[number].dtype) / 8;
    const int64_t in_matrix = encoding_.planes[number].column_major
                                  ? (in_row / word * plane.rows + row) * word + in_row % word
                                  : row * plane.row_bytes + in_row;
    const std::byte byte =
        bytes_[plane.offset + matrix_ * plane.rows * plane.row_bytes + in_matrix];
    return (std::to_integer<int>(byte) >> bit % 8 & 1) != 0;
  }

  Real NumberAt(const Encoding::Field& field, int64_t column) const {
    uint64_t bits = 0;
    int width = 0;
    for (const Encoding::Part& part : field.parts) {
      for (int64_t i = 0; i < part.bits; ++i) {
        bits |= uint64_t{BitAt(field.tile, column, Encoding::BitOf(part, row_, column) + i)}
                << width++;
      }
    }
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

}  // namespace tfmt::reference
