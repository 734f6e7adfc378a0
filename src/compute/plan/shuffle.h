// The tables of a move that rearranges bytes in any fixed pattern.

#ifndef TFMT_COMPUTE_PLAN_SHUFFLE_H_
#define TFMT_COMPUTE_PLAN_SHUFFLE_H_

#include <optional>

#include "absl/types/span.h"
#include "compute/kernels/move.h"

namespace tfmt {

inline constexpr uint8_t kZeroByte = 0x80;  // In the table of a shuffle.

// A move without its loops, whose byte i comes from offset `sources[i]`. Those make whole blocks.
// Its cycles are for one pattern. Nothing if a block would need too many loads.
std::optional<Move> ShufflingMove(absl::Span<const int64_t> sources);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_PLAN_SHUFFLE_H_
