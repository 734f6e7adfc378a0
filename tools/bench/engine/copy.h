// The copy that all speeds are fractions of.

#ifndef TFMT_TOOLS_BENCH_ENGINE_COPY_H_
#define TFMT_TOOLS_BENCH_ENGINE_COPY_H_

#include <vector>

#include "bench/engine/timing.h"
#include "tfmt/tensor.h"

namespace tfmt::bench {

// Two ways to copy `bytes` from the first half of `block` to the second: memcpy, and a plain loop
// of streaming stores. The faster one counts, since the C library streams only on some machines.
std::vector<Contender> Copies(const Storage& block, int64_t bytes, int threads);

}  // namespace tfmt::bench

#endif  // TFMT_TOOLS_BENCH_ENGINE_COPY_H_
