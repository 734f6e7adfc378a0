#include "compute/ops/encoded/cells.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/arithmetic.h"

namespace tfmt {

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

std::vector<Rect> Split(const Rect& rect, Extents size) {
  std::vector<Rect> parts;
  for (int64_t row = rect.first.rows; row < rect.End(&Extents::rows); row += size.rows) {
    for (int64_t column = rect.first.columns; column < rect.End(&Extents::columns);
         column += size.columns) {
      parts.push_back(Intersection(rect, {rect.matrix, {row, column}, size}));
    }
  }
  return parts;
}

Extents CellCount(const Encoding::Field& field, Extents size) {
  for (const auto axis : kBothAxes) {
    size.*axis = field.cell.*axis == kWholeAxis ? 1 : CeilDiv(size.*axis, field.cell.*axis);
  }
  return size;
}

uint8_t* Arena::Allocate(int64_t bytes) {
  constexpr int64_t kAlignment = 64;
  constexpr int64_t kLeastBlock = 60 << 10;
  bytes = RoundUp(bytes, kAlignment) + kArraySlack;
  for (; block_ < std::ssize(blocks_) && used_ + bytes > blocks_[block_].size; ++block_) used_ = 0;
  if (block_ == std::ssize(blocks_)) {
    const int64_t size = std::max(bytes, kLeastBlock);
    blocks_.push_back({std::make_unique_for_overwrite<uint8_t[]>(size + kAlignment), size});
  }
  uint8_t* memory = blocks_[block_].memory.get();
  return memory + -reinterpret_cast<uintptr_t>(memory) % kAlignment +
         std::exchange(used_, used_ + bytes);
}

Cells Arena::Constant(float value) {
  const Cells cells = New({});
  *cells.floats() = value;
  return cells;
}

Cells Spread(const Cells& cells, Extents count, Arena& arena) {
  if (cells.count == count) return cells;
  const Cells result = arena.New(count, cells.bytes);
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
      CurrentArrayKernels().repeat(reinterpret_cast<const float*>(from), across,
                                   reinterpret_cast<float*>(to), numbers);
    } else {
      for (int64_t i = 0; i < numbers; ++i) {
        // Eight bytes at a time, which the slack allows.
        const uint64_t copies = NumberAt(cells, row * cells.count.columns + i) *
                                (cells.bytes == 1 ? 0x0101010101010101U : 0x0001000100010001U);
        for (int64_t k = 0; k < across * cells.bytes; k += sizeof copies) {
          std::memcpy(to + i * across * cells.bytes + k, &copies, sizeof copies);
        }
      }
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

Cells Combine(Encoding::Instruction op, const Cells& a, const Cells& b, Arena& arena) {
  const Extents count = Finest(a.count, b.count);
  const auto operand = [&](const Cells& cells) {
    return (cells.size() == 1 ? cells : Spread(cells, count, arena)).floats();
  };
  const Cells result = arena.New(count);
  CurrentArrayKernels().combine(op, operand(a), a.size() == 1 ? 0 : 1, operand(b),
                                b.size() == 1 ? 0 : 1, result.floats(), result.size());
  return result;
}

Cells Quotient(const Cells& a, const Cells& b, Arena& arena) {
  const Cells result = arena.New(Finest(a.count, b.count));
  const float* x = Spread(a, result.count, arena).floats();
  const float* y = Spread(b, result.count, arena).floats();
  float* out = result.floats();
  const int64_t count = result.size();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float quotient = x[i] / y[i];
    out[i] = std::abs(quotient) < INFINITY ? quotient : 0;
  }
  return result;
}

bool SameValues(const Cells& a, const Cells& b, Arena& arena) {
  const Extents count = Finest(a.count, b.count);
  const float* x = Spread(a, count, arena).floats();
  const float* y = Spread(b, count, arena).floats();
  const int64_t size = Area(count);
  int differ = 0;
#pragma omp simd reduction(| : differ)
  for (int64_t i = 0; i < size; ++i) {
    differ |= int{x[i] != y[i]} & (int{x[i] == x[i]} | int{y[i] == y[i]});
  }
  return differ == 0;
}

}  // namespace tfmt
