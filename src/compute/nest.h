// A nest of loops that pairs addresses on two sides.

#ifndef TFMT_COMPUTE_NEST_H_
#define TFMT_COMPUTE_NEST_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace tfmt {

struct Offsets {
  int64_t from = 0;
  int64_t to = 0;
};

struct Loop {
  int64_t size = 1;
  int64_t from = 0;  // The stride on each side.
  int64_t to = 0;
  int64_t padding = 0;  // Steps after the last that land on padding, where zeros may be written.
};

using Loops = absl::InlinedVector<Loop, 8>;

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

// Every pair of offsets, the first loop changing fastest.
std::vector<Offsets> Unroll(Offsets start, absl::Span<const Loop> loops);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_NEST_H_
