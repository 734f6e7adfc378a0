// Moving elements through a format's offset function.
//
// Most such functions permute each small block of offsets in the same way. That pattern is found by
// calling the function once for every offset, and then becomes a shuffle.

#ifndef TFMT_COMPUTE_PLAN_SWIZZLED_MOVE_H_
#define TFMT_COMPUTE_PLAN_SWIZZLED_MOVE_H_

#include <optional>

#include "compute/kernels/move.h"
#include "compute/plan/nest.h"
#include "compute/plan/space.h"

namespace tfmt {

// A pattern's length is a power of two, up to this.
inline constexpr int64_t kLongestPeriod = 4096;

// Where the operand's function sends each offset of a period. It is empty if there is no function,
// no pattern, or too little work to pay for finding one.
absl::Span<const int32_t> PatternOf(const Space& space, int operand);

// The next two read an operand that has an offset function. With `store`, they write it instead.

// Calls the function for each element. The other side has whole bytes.
Move SwizzledMove(Nest nest, const Swizzle& swizzle, bool store);
// Shuffles by the pattern. Requires that each run of `nest` is a whole number of periods.
Move PatternMove(const Nest& nest, absl::Span<const int32_t> pattern, int64_t bytes, bool store);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_PLAN_SWIZZLED_MOVE_H_
