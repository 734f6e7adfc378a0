// A nest of loops that pairs addresses on two sides.

#ifndef TFMT_CPU_PLAN_NEST_H_
#define TFMT_CPU_PLAN_NEST_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "cpu/kernels/loop.h"

namespace tfmt {

using Loops = absl::InlinedVector<Loop, 8>;

inline bool IsPowerOfTwo(int64_t number) { return number > 0 && (number & (number - 1)) == 0; }

struct Nest {
  int64_t Count() const;

  Offsets start;
  Loops loops;  // Inner to outer.
};

// Sorts the loops by their stride on the `to` side, drops those that do nothing, and fuses those
// that step as one on both sides.
void Simplify(Nest& nest);

// The elements that are contiguous on both sides of a simplified nest.
int64_t RunLength(const Nest& nest);

// The nest with its sides swapped, simplified.
Nest Reversed(Nest nest);

// Two simplified nests that do the same by way of a buffer, in which the loops lie in their present
// order.
std::pair<Nest, Nest> SplitAtBuffer(const Nest& nest);

// The loops in the order in which the `from` side lies.
Nest InSourceOrder(Nest nest);

// Removes and returns the first loop whose stride on `side` is `stride`.
std::optional<Loop> TakeLoop(Loops& loops, int64_t Loop::*side, int64_t stride);

// Every pair of offsets, the first loop changing fastest.
std::vector<Offsets> Unroll(Offsets start, absl::Span<const Loop> loops);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_NEST_H_
