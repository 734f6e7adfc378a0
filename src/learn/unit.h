// Finding the unit of a packer's layout: the smallest matrix after which all of it repeats.

#ifndef TFMT_LEARN_UNIT_H_
#define TFMT_LEARN_UNIT_H_

#include "learn/trace.h"

namespace tfmt::learning {

// The fewest steps after which the first `count` of `places` have always moved by one distance, or
// 0 if that does not happen at least twice. The places are `stride` apart in their array.
int64_t PeriodOf(const int32_t* places, int64_t count, int64_t stride);

// The unit, as far as `trace` shows it. It is a multiple of the packer's step, and the packer adds
// no padding to it. It is 0 along an axis that is too short to show a period.
absl::StatusOr<Extents> FindUnit(BlackBox& box, const Trace& trace);

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_UNIT_H_
