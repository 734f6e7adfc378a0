// The T of `tfmt convert --dtype`.

#ifndef TFMT_TOOLS_CLI_RETYPING_H_
#define TFMT_TOOLS_CLI_RETYPING_H_

#include "tfmt/quantize.h"

namespace tfmt::cli {

// "bf16", or with quantization "s4(group_size=32,axis=1,scale=asymmetric)".
struct Retyping {
  DType dtype;
  std::optional<QuantizeOptions> quantize = {};
};

absl::StatusOr<Retyping> ParseRetyping(std::string_view text);

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_RETYPING_H_
