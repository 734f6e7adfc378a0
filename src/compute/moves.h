// Choosing the kernel for a loop nest, and making its tables.

#ifndef TFMT_COMPUTE_MOVES_H_
#define TFMT_COMPUTE_MOVES_H_

#include <string>

#include "compute/kernels/move.h"
#include "compute/nest.h"

namespace tfmt {

// Each takes a simplified nest whose offsets count elements of `bytes`.

// The cheapest of the kernels that can copy it.
Move CopyingMove(const Nest& nest, int64_t bytes);
// Its runs are a line or more.
Move StreamingMove(const Nest& nest, int64_t bytes);
Move PackingMove(const Nest& nest);
Move UnpackingMove(const Nest& nest);

// From elements that lie through `swizzle`, or with `store` to them.
Move SwizzledMove(Nest nest, const Swizzle& swizzle, bool store);

std::string Describe(const Move& move);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_MOVES_H_
