// Planning the moves that transpose or interleave.

#ifndef TFMT_CPU_PLAN_ZIP_H_
#define TFMT_CPU_PLAN_ZIP_H_

#include <optional>

#include "cpu/kernels/move.h"
#include "cpu/plan/nest.h"

namespace tfmt {

// Returns the cheapest move that zips or unzips, if it is estimated to take less than
// `most_cycles`. `nest` is simplified, its offsets count bytes, and its elements have `bytes`, a
// power of two. With `stream` it stores past the cache, and may only run on a destination that
// starts at a line.
std::optional<Move> ZippingMove(const Nest& nest, int64_t bytes, bool stream, double most_cycles);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_ZIP_H_
