// Measuring one case. tools/bench/README.md gives the method.

#ifndef TFMT_TOOLS_BENCH_ENGINE_MEASURE_H_
#define TFMT_TOOLS_BENCH_ENGINE_MEASURE_H_

#include <optional>
#include <string>

#include "bench/engine/case.h"

namespace tfmt::bench {

struct Options {
  int threads = 1;
  int rounds = 9;
  int offset = 0;      // The bytes after a cache line at which each buffer starts.
  bool quick = false;  // Leaves out oneDNN and memory, and checks only a sample of the output.
};

struct Result {
  double tfmt_seconds = 0;
  double copy_seconds = 0;
  std::optional<double> onednn_seconds = {};
  std::string onednn_impl = {};
  // With planning included, and no caches. For tiny reorders only.
  std::optional<double> tfmt_cold_seconds = {};
  std::optional<double> onednn_cold_seconds = {};
  std::optional<int64_t> extra_bytes = {};  // See ExtraMemory.
  std::string plan = {};
};

absl::StatusOr<Result> Measure(const Case& test, const Options& options);

// How much the peak of resident memory grows while tfmt plans and runs the case in a new process.
// Call it before this process has run any case.
std::optional<int64_t> ExtraMemory(const Case& test, const Options& options);

}  // namespace tfmt::bench

#endif  // TFMT_TOOLS_BENCH_ENGINE_MEASURE_H_
