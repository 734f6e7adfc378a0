#include "cpu/fields/derived.h"

#include <algorithm>
#include <cmath>

#include "cpu/kernels/one_element.h"

namespace tfmt {
namespace {

// Gives each cell beyond the `real` ones the number that `filling` has for it.
void FillCells(const Cells& cells, Extents real, const Cells& filling) {
  for (int64_t row = 0; row < cells.count.rows; ++row) {
    const int64_t start = row * cells.count.columns;
    for (int64_t i = row < real.rows ? real.columns : 0; i < cells.count.columns; ++i)
      SetNumber(cells, start + i, NumberAt(filling, filling.size() == 1 ? 0 : start + i));
  }
}

// The codes that equal their zeros, as near as they can.
Cells ZeroPointCodes(const FieldPlan& plan, const FieldCells& fields, Extents size, Arena& arena) {
  const ByteCode code = *ByteCodeOf(plan.encoding);
  const Cells zeros = plan.formula[kZero].Run(fields, arena);
  const Cells codes = arena.New(zeros.count, 1);
  const auto highest = static_cast<float>((1 << code.bits) - 1);
  for (int64_t i = 0; i < zeros.size(); ++i) {
    const float number = std::nearbyint(zeros.floats()[i] - code.lowest);
    codes.data[i] = static_cast<uint8_t>(number > 0 ? std::min(number, highest) : 0);
  }
  return Spread(codes, size, arena);
}

// One number for each of the equal stretches that make up a row of a rectangle.
using RowNumbers = std::vector<double>;

// Works out the derivation of one field, a row of its cells at a time.
class RowDeriver {
 public:
  RowDeriver(const Encoding& encoding, const Encoding::Field& field, PaddedSize size,
             const FieldCells& fields)
      : encoding_(encoding),
        field_(field),
        size_(size),
        fields_(fields),
        count_(CellCount(field.cell, size.all)),
        stack_(field.derivation.size()) {}

  // `row` counts the field's cells. The result has one number for each of them.
  const RowNumbers& Run(int64_t row) {
    using enum Encoding::Instruction;
    RowNumbers* top = stack_.data();
    for (const Encoding::Node& node : field_.derivation) {
      top -= node.operands();
      if (node.op == kNumber) top->assign(1, node.number);
      if (node.reads_field()) Read(node, row, *top);
      if (node.op == kNegate) std::ranges::transform(*top, top->begin(), std::negate());
      if (node.op == kAdd) Apply(top[0], top[1], std::plus());
      if (node.op == kSubtract) Apply(top[0], top[1], std::minus());
      if (node.op == kMultiply) Apply(top[0], top[1], std::multiplies());
      if (node.op == kSum) AddUp(*top);
      ++top;
    }
    Repeat(stack_[0], count_.columns);
    return stack_[0];
  }

 private:
  void Read(const Encoding::Node& node, int64_t row, RowNumbers& numbers) {
    const Encoding::Field& field = encoding_.fields[node.field];
    Cells cells = fields_[node.field];
    cells.data += row * cells.count.rows / count_.rows * cells.row_bytes();
    const int64_t count = cells.count.columns;
    numbers.resize(count);
    if (IsFloat(field.dtype)) {
      floats_.resize(count);
      CastLanes(cells.data, field.dtype, floats_.data(), DType::kF32, count);
      std::ranges::copy(floats_, numbers.begin());
    } else if (node.op == Encoding::Instruction::kLookUp) {
      const std::vector<float>& table = encoding_.tables[node.table].values;
      for (int64_t i = 0; i < count; ++i) numbers[i] = table[NumberAt(cells, i)];
    } else {
      const double bias = BiasOf(field);
      for (int64_t i = 0; i < count; ++i) numbers[i] = NumberAt(cells, i) - bias;
    }
  }

  // Cuts the stretches into smaller ones, until there are `count`.
  static void Repeat(RowNumbers& numbers, int64_t count) {
    const int64_t before = std::ssize(numbers);
    numbers.resize(count);
    for (int64_t i = before - 1; i >= 0 && count > before; --i)
      std::fill_n(numbers.begin() + i * (count / before), count / before, double{numbers[i]});
  }

  template <typename Operation>
  static void Apply(RowNumbers& left, RowNumbers& right, Operation operation) {
    const int64_t count = std::lcm(std::ssize(left), std::ssize(right));
    Repeat(left, count);
    Repeat(right, count);
    std::ranges::transform(left, right, left.begin(), operation);
  }

  void AddUp(RowNumbers& numbers) const {
    Repeat(numbers, size_.all.columns);
    const int64_t length = size_.all.columns / count_.columns;
    const auto column = [&](int64_t cell) {
      return numbers.begin() + std::min(cell * length, size_.real.columns);
    };
    for (int64_t i = 0; i < count_.columns; ++i)
      numbers[i] = std::accumulate(column(i), column(i + 1), 0.0);
    numbers.resize(count_.columns);
  }

  const Encoding& encoding_;
  const Encoding::Field& field_;
  PaddedSize size_;
  const FieldCells& fields_;
  Extents count_;
  std::vector<RowNumbers> stack_;
  std::vector<float> floats_;
};

uint32_t HeldNumber(const Encoding::Field& field, double value) {
  uint32_t bits = 0;
  if (IsFloat(field.dtype)) {
    CastElement(&value, DType::kF64, &bits, field.dtype);
    return bits;
  }
  if (std::abs(value) >= 0x1p62) value = std::fmod(value, 0x1p32);
  if (std::isfinite(value)) bits = std::llrint(value);
  return bits + BiasOf(field);
}

}  // namespace

void FillPadding(const FieldPlan& plan, PaddedSize size, FieldCells& fields, Arena& arena) {
  const Encoding& encoding = plan.encoding;
  const auto real_cells = [&](int i) { return CellCount(encoding.fields[i].cell, size.real); };
  for (int i = 0; i < std::ssize(fields); ++i) {
    if (fields[i].data == nullptr) continue;
    // Two fields may have been copied from one.
    const Cells shared = std::exchange(fields[i], arena.New(fields[i].count, fields[i].bytes));
    std::memcpy(fields[i].data, shared.data, shared.size() * shared.bytes);
    const Cells number = arena.New({}, shared.bytes);
    SetNumber(number, 0, HeldPadding(encoding, i));
    FillCells(fields[i], real_cells(i), number);
  }
  if (encoding.filling.zero_point) {
    FillCells(fields[SoleCodeField(encoding)], size.real,
              ZeroPointCodes(plan, fields, size.all, arena));
  }
  for (int i = 0; i < std::ssize(fields) && encoding.filling.last_row; ++i) {
    const Cells& cells = fields[i];
    for (int64_t row = real_cells(i).rows; row < cells.count.rows && cells.data != nullptr; ++row) {
      uint8_t* const own = cells.data + row * cells.row_bytes();
      std::memcpy(own, own - cells.row_bytes(), cells.row_bytes());
    }
  }
}

Cells Derive(const Encoding& encoding, const Encoding::Field& field, PaddedSize size,
             const FieldCells& fields, Arena& arena) {
  const Cells cells = arena.New(CellCount(field.cell, size.all), NumberBytes(field));
  RowDeriver deriver(encoding, field, size, fields);
  for (int64_t row = 0; row < cells.count.rows; ++row) {
    const RowNumbers& numbers = deriver.Run(row);
    for (int64_t i = 0; i < cells.count.columns; ++i)
      SetNumber(cells, row * cells.count.columns + i, HeldNumber(field, numbers[i]));
  }
  return cells;
}

}  // namespace tfmt
