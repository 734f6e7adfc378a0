// Choosing the kernel for a loop nest, and making its tables.

#ifndef TFMT_CPU_PLAN_MOVES_H_
#define TFMT_CPU_PLAN_MOVES_H_

#include <string>

#include "cpu/kernels/move.h"
#include "cpu/plan/nest.h"

namespace tfmt {

// Each function requires a simplified nest whose offsets count elements of `bytes` bytes.

// Copies with the kernel that is estimated to be cheapest.
Move CopyingMove(const Nest& nest, int64_t bytes);
// Copies with non-temporal stores. Requires runs of at least 64 bytes.
Move StreamingMove(const Nest& nest, int64_t bytes);
// Transposes with non-temporal stores, if a kernel suits the nest. It may only be run on a
// destination that starts at a cache line.
std::optional<Move> StreamingTranspose(const Nest& nest, int64_t bytes);
// See StreamBordersKernel.
Move BordersMove(const Nest& nest, int64_t bytes);
// These pack bytes into nibbles, and unpack nibbles into bytes.
Move PackingMove(const Nest& nest);
Move UnpackingMove(const Nest& nest);

// Exchanges nibbles between each run of `nest` and the run that is one step of `pair` further on.
// Requires runs of at least 16 bytes.
Move CrossingMove(const Nest& nest, const Loop& pair);

std::string Describe(const Move& move);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_MOVES_H_
