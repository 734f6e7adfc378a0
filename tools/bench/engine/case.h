// Benchmark cases, one JSON object to a line.

#ifndef TFMT_TOOLS_BENCH_ENGINE_CASE_H_
#define TFMT_TOOLS_BENCH_ENGINE_CASE_H_

#include <string>
#include <vector>

#include "tfmt/layout.h"

namespace tfmt::bench {

// One input makes a reorder, and two an addition.
struct Case {
  // The bytes of all inputs and the output, padding included.
  int64_t Traffic() const;

  std::string name;
  std::vector<Layout> inputs;
  Layout output;
};

absl::StatusOr<std::vector<Case>> ReadCases(const std::string& path);

}  // namespace tfmt::bench

#endif  // TFMT_TOOLS_BENCH_ENGINE_CASE_H_
