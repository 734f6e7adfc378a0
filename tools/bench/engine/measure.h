// Measuring one case. docs/performance.md gives the method.

#ifndef TFMT_TOOLS_BENCH_ENGINE_MEASURE_H_
#define TFMT_TOOLS_BENCH_ENGINE_MEASURE_H_

#include <optional>
#include <string>

#include "bench/engine/case.h"

namespace tfmt::bench {

struct Options {
  int threads = 1;
  int rounds = 9;
  bool quick = false;  // Leaves out the check and oneDNN.
};

struct Result {
  double tfmt_seconds = 0;
  double copy_seconds = 0;
  std::optional<double> onednn_seconds;
  std::string onednn_impl;
  // With planning included, and no caches. For tiny reorders only.
  std::optional<double> tfmt_cold_seconds;
  std::optional<double> onednn_cold_seconds;
  // How much the peak of resident memory grew while tfmt planned and ran, where the system tells.
  std::optional<int64_t> extra_bytes;
  std::string plan;
};

absl::StatusOr<Result> Measure(const Case& test, const Options& options);

}  // namespace tfmt::bench

#endif  // TFMT_TOOLS_BENCH_ENGINE_MEASURE_H_
