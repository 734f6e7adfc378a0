// Benchmark cases, one JSON object to a line.

#ifndef TFMT_TOOLS_BENCH_ENGINE_CASE_H_
#define TFMT_TOOLS_BENCH_ENGINE_CASE_H_

#include <optional>
#include <string>
#include <vector>

#include "tfmt/layout.h"
#include "tfmt/quantize.h"

namespace tfmt::bench {

struct CaseOperand {
  Layout layout;
  std::optional<QuantizeOptions> scales = {};  // If it is quantized.
  std::optional<int> reversed_axis = {};       // If it is read backwards along one axis.
};

struct Case {
  // The bytes of all inputs and the output, with their padding and their scales.
  int64_t Traffic() const;

  std::string name;
  std::string family;  // The row of the report that it counts in.
  std::string op;
  std::vector<CaseOperand> inputs;
  CaseOperand output;
  std::vector<int> axes = {};  // Of a reduction.
};

absl::StatusOr<std::vector<Case>> ReadCases(const std::string& path);

}  // namespace tfmt::bench

#endif  // TFMT_TOOLS_BENCH_ENGINE_CASE_H_
