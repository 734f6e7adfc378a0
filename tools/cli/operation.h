// The OP of `tfmt pack --op`.

#ifndef TFMT_TOOLS_CLI_OPERATION_H_
#define TFMT_TOOLS_CLI_OPERATION_H_

#include "tfmt/onednn.h"

namespace tfmt::cli {

struct WeightUse {
  std::optional<onednn::Problem> problem;  // Absent for "none".
  bool exact = false;                      // If not, only the kind of problem is known.
};

// "conv", "conv(size=56,stride=2,padding=1)", "inner_product(batch=64)", "matmul(rows=128)",
// "none".
absl::StatusOr<WeightUse> ParseWeightUse(std::string_view text);

std::string_view KindName(onednn::Problem::Kind kind);

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_OPERATION_H_
