#include "quantize/cells.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "cpu/kernels/chain.h"

namespace tfmt {

namespace {

// Writes each of `count` numbers `times` times. It stores eight bytes at once, which the slack
// allows.
template <typename T>
void RepeatNarrow(const uint8_t* from, int64_t times, uint8_t* to, int64_t count) {
  const int64_t bytes = times * int64_t{sizeof(T)};
  for (int64_t i = 0; i < count; ++i, to += bytes) {
    const uint64_t copies = reinterpret_cast<const T*>(from)[i] * (UINT64_MAX / T(-1));
    std::memcpy(to, &copies, sizeof copies);
    for (int64_t k = sizeof copies; k < bytes; k += sizeof copies)
      std::memcpy(to + k, &copies, sizeof copies);
  }
}

}  // namespace

Rect Intersection(const Rect& a, const Rect& b) {
  Rect both = a;
  for (const auto axis : kBothAxes) {
    both.first.*axis = std::max(a.first.*axis, b.first.*axis);
    both.size.*axis = std::min(a.End(axis), b.End(axis)) - both.first.*axis;
  }
  return both;
}

Rect Cover(const Rect& rect, Extents unit) {
  Rect cover = rect;
  for (const auto axis : kBothAxes) {
    cover.first.*axis -= rect.first.*axis % unit.*axis;
    cover.size.*axis = RoundUp(rect.End(axis), unit.*axis) - cover.first.*axis;
  }
  return cover;
}

absl::InlinedVector<Rect, 8> Split(const Rect& rect, Extents size) {
  absl::InlinedVector<Rect, 8> parts;
  for (int64_t row = rect.first.rows; row < rect.End(&Extents::rows); row += size.rows) {
    for (int64_t column = rect.first.columns; column < rect.End(&Extents::columns);
         column += size.columns) {
      parts.push_back(Intersection(rect, {rect.matrix, {row, column}, size}));
    }
  }
  return parts;
}

absl::InlinedVector<Rect, 8> SplitByUnits(const Rect& rect, Extents unit, int64_t values) {
  constexpr int64_t kLeastColumns = 512;
  if (Area(rect.size) <= values) return {rect};
  const int64_t wanted =
      std::max({values / unit.rows, std::min(values, kLeastColumns), int64_t{1}});
  const int64_t columns = std::min(rect.size.columns, RoundUp(wanted, unit.columns));
  return Split(rect, {RoundUp(std::max<int64_t>(values / columns, 1), unit.rows), columns});
}

Extents CellCount(Extents cell, Extents size) {
  for (const auto axis : kBothAxes) {
    size.*axis = cell.*axis == kWholeAxis ? 1 : CeilDiv(size.*axis, cell.*axis);
  }
  return size;
}

Cells CopyOfCells(const Cells& cells, Arena& arena) {
  const Cells copy = arena.New(cells.count, cells.bytes);
  std::memcpy(copy.data, cells.data, cells.size() * cells.bytes);
  return copy;
}

Cells Spread(const Cells& cells, Extents count, Arena& arena) {
  if (cells.count == count) return cells;
  const Cells result = arena.New(count, cells.bytes);
  // One number fills all rows as if they were one.
  if (cells.size() == 1) count = {1, Area(count)};
  const int64_t down = count.rows / cells.count.rows;
  const int64_t across = count.columns / cells.count.columns;
  const int64_t rows_at_once = down == 1 ? cells.count.rows : 1;
  for (int64_t row = 0; row < cells.count.rows; row += rows_at_once) {
    const uint8_t* from = cells.data + row * cells.row_bytes();
    uint8_t* to = result.data + row * down * result.row_bytes();
    const int64_t numbers = rows_at_once * cells.count.columns;
    if (across == 1) {
      std::memcpy(to, from, cells.row_bytes());
    } else if (cells.bytes == sizeof(float)) {
      CurrentGroupKernels().repeat(reinterpret_cast<const float*>(from), across,
                                   reinterpret_cast<float*>(to), numbers);
    } else {
      (cells.bytes == 1 ? RepeatNarrow<uint8_t> : RepeatNarrow<uint16_t>)(from, across, to,
                                                                          numbers);
    }
    for (int64_t i = 1; i < down; ++i)
      std::memcpy(to + i * result.row_bytes(), to, result.row_bytes());
  }
  return result;
}

Cells Crop(const Cells& cells, const Rect& from, const Rect& to, const Rect& known, Arena& arena) {
  if (from == to && known == to) return cells;
  Extents old_cell;
  Extents cell;
  Extents count;
  for (const auto axis : kBothAxes) {
    old_cell.*axis = from.size.*axis / cells.count.*axis;
    const int64_t cut = std::gcd(to.first.*axis - from.first.*axis, to.size.*axis);
    cell.*axis = cells.count.*axis == 1 ? to.size.*axis : std::gcd(old_cell.*axis, cut);
    count.*axis = to.size.*axis / cell.*axis;
  }
  const auto old_index = [&](int64_t Extents::*axis, int64_t i) {
    const int64_t position = std::min(to.first.*axis + i * cell.*axis, known.End(axis) - 1);
    return (position - from.first.*axis) / old_cell.*axis;
  };
  const Cells result = arena.New(count, cells.bytes);
  const int64_t alike = cell.columns == old_cell.columns ? known.size.columns / cell.columns : 0;
  for (int64_t row = 0; row < count.rows; ++row) {
    const int64_t start = old_index(&Extents::rows, row) * cells.count.columns;
    std::memcpy(result.data + row * result.row_bytes(),
                cells.data + (start + old_index(&Extents::columns, 0)) * cells.bytes,
                alike * cells.bytes);
    for (int64_t i = alike; i < count.columns; ++i) {
      SetNumber(result, row * count.columns + i,
                NumberAt(cells, start + old_index(&Extents::columns, i)));
    }
  }
  return result;
}

Cells Combine(Op op, const Cells& a, const Cells& b, Arena& arena) {
  if (op == Op::kAdd && a.size() == 1 && b.size() == 1)
    return arena.Constant(*a.floats() + *b.floats());
  const Cells result = arena.New(Finest(a.count, b.count));
  const bool reversed = a.size() == 1 && b.size() > 1;
  const Cells& flowing = reversed ? b : a;
  const Cells& other = reversed ? a : b;
  const Access access = other.size() == 1 ? Access::kConstant : Access::kDense;
  const Stage stages[] = {
      {.kernel = nullptr, .slot = 1},
      {OperationStage(op, reversed, DType::kF32, access), nullptr, 2, *other.floats()},
      {.kernel = StoreStage(DType::kF32, false, Access::kDense), .slot = 0}};
  uint8_t* const slots[] = {result.data, Spread(flowing, result.count, arena).data,
                            other.size() == 1 ? nullptr : Spread(other, result.count, arena).data};
  Prefetcher idle;
  LoadStage(DType::kF32, false, Access::kDense)(
      stages, slots, RoundUp(result.size(), kLongestStrip) / FloatLanes(), idle);
  return result;
}

Cells Quotient(const Cells& a, const Cells& b, Arena& arena) {
  const Cells result = arena.New(Finest(a.count, b.count));
  const bool constant = a.size() == 1;
  CurrentGroupKernels().quotient((constant ? a : Spread(a, result.count, arena)).floats(),
                                 constant ? 0 : 1, Spread(b, result.count, arena).floats(),
                                 result.floats(), result.size());
  return result;
}

bool SameValues(const Cells& a, const Cells& b, Arena& arena) {
  const Extents count = Finest(a.count, b.count);
  return CurrentGroupKernels().same_values(Spread(a, count, arena).floats(),
                                           Spread(b, count, arena).floats(), Area(count));
}

std::pair<float, float> RangeOf(const Cells& cells) {
  std::pair<float, float> range;
  const bool finite = CurrentGroupKernels().extremes(cells.data, DType::kF32, cells.size(),
                                                     &range.first, &range.second, 1);
  return finite ? range : std::pair(-INFINITY, INFINITY);
}

float LargestSize(const Cells& cells) {
  const auto [low, high] = RangeOf(cells);
  return std::max(-low, high);
}

}  // namespace tfmt
