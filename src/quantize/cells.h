// The arrays that hold a panel's fields while it is converted, and their memory.

#ifndef TFMT_QUANTIZE_CELLS_H_
#define TFMT_QUANTIZE_CELLS_H_

#include <bit>
#include <cstring>
#include <memory_resource>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "cpu/kernels/groups.h"
#include "cpu/kernels/op.h"
#include "encoding/terms.h"

namespace tfmt {

inline constexpr int64_t Extents::*kBothAxes[] = {&Extents::rows, &Extents::columns};

// A rectangle of values in one matrix.
struct Rect {
  int64_t End(int64_t Extents::*axis) const { return first.*axis + size.*axis; }
  friend bool operator==(const Rect&, const Rect&) = default;

  int64_t matrix = 0;
  Extents first = {0, 0};
  Extents size = {};
};

Rect Intersection(const Rect& a, const Rect& b);
// The smallest rectangle around `rect` whose edges are multiples of `unit`.
Rect Cover(const Rect& rect, Extents unit);
// The parts of `rect` that have at most `size`, in row-major order.
absl::InlinedVector<Rect, 8> Split(const Rect& rect, Extents size);
// The same for parts of about `values`, which are made of `unit` but for those at the ends.
absl::InlinedVector<Rect, 8> SplitByUnits(const Rect& rect, Extents unit, int64_t values);

inline int64_t Area(Extents size) { return size.rows * size.columns; }
inline Extents Finest(Extents a, Extents b) {
  if (a == b) return a;
  return {std::lcm(a.rows, b.rows), std::lcm(a.columns, b.columns)};
}

// One number for each cell of a rectangle, in row-major order. The counts divide the rectangle's
// size, so a constant has 1 x 1. A signed field's numbers are held with their top bit inverted,
// which makes them unsigned.
struct Cells {
  float* floats() const { return reinterpret_cast<float*>(data); }
  int64_t size() const { return Area(count); }
  int64_t row_bytes() const { return count.columns * bytes; }

  uint8_t* data = nullptr;
  Extents count;
  int bytes = sizeof(float);  // Of one number.
};

// The values of a rectangle.
struct PanelValues : Cells {
  DType dtype = DType::kF32;  // Or f16, or bf16.
};

// One for each field of an encoding. A field that has not been made has null data.
using FieldCells = absl::InlinedVector<Cells, 8>;

inline int NumberBytes(const Encoding::Field& field) {
  return field.bits <= 8 ? 1 : field.bits <= 16 ? 2 : 4;
}
// How many such cells a rectangle of `size` has. Whole cells fill the rectangle.
Extents CellCount(Extents cell, Extents size);

inline uint32_t NumberAt(const Cells& cells, int64_t i) {
  return cells.bytes == 1   ? cells.data[i]
         : cells.bytes == 2 ? reinterpret_cast<const uint16_t*>(cells.data)[i]
                            : std::bit_cast<uint32_t>(cells.floats()[i]);
}

inline void SetNumber(const Cells& cells, int64_t i, uint32_t number) {
  if (cells.bytes == 1) cells.data[i] = static_cast<uint8_t>(number);
  if (cells.bytes == 2) std::memcpy(cells.data + 2 * i, &number, 2);
  if (cells.bytes == 4) std::memcpy(cells.data + 4 * i, &number, 4);
}

// Memory for cells, which is taken back all at once.
class Arena {
 public:
  Arena() = default;
  // It uses `room` before it allocates.
  explicit Arena(absl::Span<std::byte> room) : memory_(room.data(), room.size()) {}

  // Uninitialized, and followed by kArraySlack bytes.
  uint8_t* Allocate(int64_t bytes) {
    return static_cast<uint8_t*>(memory_.allocate(bytes + kArraySlack, 64));
  }
  Cells New(Extents count, int bytes = sizeof(float)) {
    return {Allocate(Area(count) * bytes), count, bytes};
  }
  Cells Constant(float value) {
    const Cells cells = New({});
    *cells.floats() = value;
    return cells;
  }
  void Reset() { memory_.release(); }

 private:
  std::pmr::monotonic_buffer_resource memory_;
};

// The same numbers in new memory, which has slack.
Cells CopyOfCells(const Cells& cells, Arena& arena);
// The same numbers in `count` smaller cells.
Cells Spread(const Cells& cells, Extents count, Arena& arena);

// Given the `cells` of the rectangle `from`, returns the cells of the rectangle `to`. They are
// smaller if `to` cuts through some. Only the part `known` of `to` must lie inside `from`, and the
// rest repeats that part's edge.
Cells Crop(const Cells& cells, const Rect& from, const Rect& to, const Rect& known, Arena& arena);

// a op b, in the finest cells of the two, for an operation that a chain has.
Cells Combine(Op op, const Cells& a, const Cells& b, Arena& arena);
// a / b, or 0 where that is not finite.
Cells Quotient(const Cells& a, const Cells& b, Arena& arena);
// Whether all numbers are equal, taking NaN as equal to NaN.
bool SameValues(const Cells& a, const Cells& b, Arena& arena);
// The least and the greatest number. They are infinite unless all numbers are finite.
std::pair<float, float> RangeOf(const Cells& cells);
float LargestSize(const Cells& cells);

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_CELLS_H_
