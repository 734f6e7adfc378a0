#include "bench/engine/timing.h"

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace tfmt::bench {
namespace {

constexpr double kShortestBatch = 2e-3;

double TimeBatch(const Contender& contender, int64_t calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < calls; ++i) contender();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

std::vector<double> Race(const std::vector<Contender>& contenders, int rounds) {
  std::vector<int64_t> calls(contenders.size(), 1);
  std::vector<std::vector<double>> times(contenders.size());
  // The first round warms up, unless it is the only one.
  for (int round = rounds > 1 ? -1 : 0; round < rounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      // A short call first runs untimed, since the last contender may have emptied the cache.
      if (calls[i] > 1) contenders[i]();
      double seconds = 0;
      while ((seconds = TimeBatch(contenders[i], calls[i])) < kShortestBatch) {
        calls[i] += calls[i] / 2 + 1;
      }
      if (round >= 0) times[i].push_back(seconds / static_cast<double>(calls[i]));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& batches : times) {
    std::sort(batches.begin(), batches.end());
    medians.push_back(batches[batches.size() / 2]);
  }
  return medians;
}

}  // namespace tfmt::bench
