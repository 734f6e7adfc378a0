// The value of a rule that says what weights are for.

#ifndef TFMT_INTEROP_ONEDNN_WEIGHT_USE_H_
#define TFMT_INTEROP_ONEDNN_WEIGHT_USE_H_

#include "tfmt/onednn.h"

namespace tfmt::onednn {

struct WeightUse {
  std::optional<Problem> problem;  // Absent for "none".
  bool exact = false;              // If not, only the kind of problem is known.
};

// "conv", "conv(size=56,stride=2,padding=1)", "inner_product(batch=64)", "matmul(rows=128)",
// "none".
absl::StatusOr<WeightUse> ParseWeightUse(std::string_view text);

std::string_view KindName(Problem::Kind kind);

}  // namespace tfmt::onednn

#endif  // TFMT_INTEROP_ONEDNN_WEIGHT_USE_H_
