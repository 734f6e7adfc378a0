// Loading and checking the values of decisions, whole or a few rows at a time.

#ifndef TFMT_CONVERT_DECISION_FEED_H_
#define TFMT_CONVERT_DECISION_FEED_H_

#include <memory>

#include "convert/decision.h"
#include "io/foreign/export.h"

namespace tfmt {

// The values of a decision, ready to be reordered into its layouts. Refuses what they would lose.
absl::StatusOr<Tensor> CheckedValues(const Archive& input, const Decision& decision,
                                     bool requantize, const AllowedLosses& allow);

// The scales for a decision that quantizes. Refuses scales that underflow.
absl::StatusOr<Quantization> CheckedQuantization(const Tensor& values, const Decision& decision,
                                                 const AllowedLosses& allow);

// A text that is the same for two decisions if they fit their scales alike.
std::string HowItIsQuantized(const Decision& decision);

// Makes the Export of each decision of one conversion. The decisions must outlive them.
class DecisionExports {
 public:
  DecisionExports(const Archive& input, bool requantize, AllowedLosses allow);

  // Its layout is that of the first variant.
  Export For(const Decision& decision) const;

  struct Shared;

 private:
  std::shared_ptr<Shared> shared_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_DECISION_FEED_H_
