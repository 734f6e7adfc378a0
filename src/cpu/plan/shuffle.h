// The tables of a move that rearranges bytes in any fixed pattern.

#ifndef TFMT_CPU_PLAN_SHUFFLE_H_
#define TFMT_CPU_PLAN_SHUFFLE_H_

#include <optional>

#include "absl/types/span.h"
#include "cpu/kernels/move.h"

namespace tfmt {

inline constexpr uint8_t kZeroByte = 0x80;  // In the table of a shuffle.

// Returns a move whose byte i comes from offset `sources[i]`, or nothing if a block would need too
// many loads. `sources` must fill whole blocks. The caller sets the loops of its ShuffleWork, and
// multiplies its cycles by their steps.
std::optional<Move> ShufflingMove(absl::Span<const int64_t> sources);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_SHUFFLE_H_
