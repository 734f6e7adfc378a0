// Choosing the kernel for a loop nest, and making its tables.

#ifndef TFMT_COMPUTE_PLAN_MOVES_H_
#define TFMT_COMPUTE_PLAN_MOVES_H_

#include <string>

#include "compute/kernels/move.h"
#include "compute/plan/nest.h"

namespace tfmt {

// Each takes a simplified nest whose offsets count elements of `bytes`.

// The cheapest of the kernels that can copy it.
Move CopyingMove(const Nest& nest, int64_t bytes);
// Its runs are a line or more.
Move StreamingMove(const Nest& nest, int64_t bytes);
// A transpose that streams to a destination which starts at a line, if one can do the nest.
std::optional<Move> StreamingTranspose(const Nest& nest, int64_t bytes);
Move PackingMove(const Nest& nest);
Move UnpackingMove(const Nest& nest);

// Exchanges nibbles between the runs of `nest`, of a block or more, and those one step of `pair`
// on.
Move CrossingMove(const Nest& nest, const Loop& pair);

std::string Describe(const Move& move);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_PLAN_MOVES_H_
