// A panel's elements in a small buffer, and the loop nests that fill it.

#ifndef TFMT_CPU_PLAN_PANEL_BUFFER_H_
#define TFMT_CPU_PLAN_PANEL_BUFFER_H_

#include <optional>
#include <vector>

#include "cpu/plan/nest.h"
#include "cpu/plan/tiling.h"

namespace tfmt {

// A panel in one operand's order, with the destination's padding and no gaps.
struct PanelBuffer {
  int64_t elements = 1;
  bool has_padding = false;
  absl::InlinedVector<AxisMap, 6> maps;  // Per axis; 0 at the start of the panel.
  Nest to_destination;                   // In buffer order, and not simplified.
};

// Lays out the buffer in the order of operand `pivot`. That operand has zero-stride loops in a
// reduction. They go outermost, or innermost with `zero_stride_first`. Returns nothing if an
// input's blocks cut the panel unevenly.
std::optional<PanelBuffer> ArrangeBuffer(const Space& space, const Box& box, int pivot,
                                         bool zero_stride_first = false);

// Simplified nests that take the values of input `operand` in `box` to `buffer`, or if that is null
// to the destination. Offsets count elements from the box's first.
std::vector<Nest> GatherNests(const Space& space, const Box& box, int operand,
                              const PanelBuffer* buffer);

// The first and last byte of each stretch that `nests` read, in ascending order. Gaps of less than
// a cache line do not end a stretch.
using Stretches = std::vector<std::pair<int64_t, int64_t>>;
Stretches StretchesRead(const std::vector<Nest>& nests, int64_t bits);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_PANEL_BUFFER_H_
