// Refining the digits of several operands against each other, along one axis, until they share
// loops.

#ifndef TFMT_CPU_PLAN_REFINE_H_
#define TFMT_CPU_PLAN_REFINE_H_

#include <cstdint>

#include "layout/axis_map.h"

namespace tfmt {

// `size` indices, `step` apart.
struct IndexLoop {
  int64_t size;
  int64_t step;
  friend bool operator==(const IndexLoop&, const IndexLoop&) = default;
};

// Indices over which every operand has one constant stride per loop.
struct Interval {
  int64_t start;
  absl::InlinedVector<IndexLoop, 3> loops;  // Inner to outer. The first has step 1.
  friend bool operator==(const Interval&, const Interval&) = default;
};

using Intervals = absl::InlinedVector<Interval, 2>;

// Splits the indices [start, start + count) into intervals. Nested blocks give one, a tail gives
// one more, and blocks that don't nest (3 against 8) give a few.
Intervals Refine(absl::Span<const AxisMap* const> maps, int64_t start, int64_t count);

// How many indices from `start` on stay inside one block of `block` positions.
int64_t IndicesInBlock(const AxisMap& map, int64_t block, int64_t start);

// After this many indices, the position within a block of `block` repeats.
int64_t PeriodOfBlock(const AxisMap& map, int64_t block);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_REFINE_H_
