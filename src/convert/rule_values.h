// The values that dtype and format rules take.

#ifndef TFMT_CONVERT_RULE_VALUES_H_
#define TFMT_CONVERT_RULE_VALUES_H_

#include <optional>

#include "tfmt/quantize.h"

namespace tfmt {

struct DTypeRule {
  std::optional<DType> dtype = {};  // Absent for "keep".
  std::optional<QuantizeOptions> quantize = {};
};

// "keep", "bf16", or with quantization "s4(group_size=32,axis=1,scale=asymmetric)".
absl::StatusOr<DTypeRule> ParseDTypeRule(std::string_view text);

struct FormatRule {
  std::optional<Format> format = {};  // Absent for "keep".
  FormatParams stated = {};           // The parameters that the text gives.
};

absl::StatusOr<FormatRule> ParseFormatRule(std::string_view text);
// The same, without "keep".
absl::StatusOr<FormatRule> ParseVariantRule(std::string_view text);

// The bytes of "65536", "500MB", "2 GiB" or "1.5G".
absl::StatusOr<int64_t> ParseSize(std::string_view text);

}  // namespace tfmt

#endif  // TFMT_CONVERT_RULE_VALUES_H_
