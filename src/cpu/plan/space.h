// The index space of an operation: its axes, and where each operand lies along them.

#ifndef TFMT_CPU_PLAN_SPACE_H_
#define TFMT_CPU_PLAN_SPACE_H_

#include <cstdint>
#include <vector>

#include "cpu/plan/field_port.h"
#include "layout/axis_map.h"

namespace tfmt {

// One number per operand. The destination is operand 0.
using PerOperand = absl::InlinedVector<int64_t, 4>;

struct Operand {
  const IndexMap* map;  // All operands have one shape, with no extent of 0.
  int bits;
  const FieldGrid* grid = nullptr;  // If it has fields. `bits` are then those of its floats.
};

struct SpaceAxis {
  int64_t extent;  // Indices that hold values.
  int64_t padded;  // Indices that the destination writes: the values, then zeros.
  absl::InlinedVector<AxisMap, 3> maps;  // One per operand; At(0) is 0.
};

struct Space {
  int operands() const { return static_cast<int>(bits.size()); }
  // The elements that the operand's addresses tell apart, roughly.
  int64_t Distinct(int operand) const;
  // Whether the operand has so few, as a bias has, that its layout hardly matters.
  bool IsSmall(int operand) const;
  // The columns of its matrices if it has fields, and otherwise 0.
  int64_t RowLength(int operand) const { return grids.empty() ? 0 : grids[operand].size.columns; }

  std::vector<SpaceAxis> axes;
  PerOperand first;  // The offset of each operand's first element.
  PerOperand bits;
  absl::InlinedVector<const Swizzle*, 4> swizzles;
  std::vector<FieldGrid> grids;  // One per operand, or none if no operand has fields.
};

// Drops unit axes and fuses those that step as one in every operand. `padded` is the shape that the
// destination writes.
Space MakeSpace(absl::Span<const Operand> operands, DimSpan padded);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_SPACE_H_
