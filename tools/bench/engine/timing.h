// Timing contenders against each other.

#ifndef TFMT_TOOLS_BENCH_ENGINE_TIMING_H_
#define TFMT_TOOLS_BENCH_ENGINE_TIMING_H_

#include <functional>
#include <vector>

namespace tfmt::bench {

using Contender = std::function<void()>;

// The seconds per call of each: the median of `rounds` batches of 2 ms or more, run in alternation.
std::vector<double> Race(const std::vector<Contender>& contenders, int rounds);

}  // namespace tfmt::bench

#endif  // TFMT_TOOLS_BENCH_ENGINE_TIMING_H_
