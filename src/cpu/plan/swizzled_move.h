// Moving elements through a swizzle.
//
// Most swizzles permute each small block of offsets in the same way, and that pattern becomes a
// shuffle. XOR terms give it directly. A plug-in's offset function has to be called to find it.

#ifndef TFMT_CPU_PLAN_SWIZZLED_MOVE_H_
#define TFMT_CPU_PLAN_SWIZZLED_MOVE_H_

#include <optional>

#include "cpu/kernels/move.h"
#include "cpu/plan/nest.h"
#include "cpu/plan/space.h"

namespace tfmt {

// A pattern's length is a power of two, up to this.
inline constexpr int64_t kLongestPeriod = 4096;

// Where the operand's swizzle sends each offset of a period. It is empty if there is no swizzle,
// no pattern, or too little work to pay for finding one.
absl::Span<const int32_t> PatternOf(const Space& space, int operand);

// The next two read an operand that has a swizzle. With `store`, they write it instead.

// Finds the place of each element, which has `bits` bits. The other side has whole bytes.
Move SwizzledMove(Nest nest, const Swizzle& swizzle, int64_t bits, bool store);
// Shuffles by the pattern. Requires that each run of `nest` is a whole number of periods.
Move PatternMove(const Nest& nest, absl::Span<const int32_t> pattern, int64_t bytes, bool store);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_SWIZZLED_MOVE_H_
