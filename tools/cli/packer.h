// Asking oneDNN how a file's tensors should be stored.

#ifndef TFMT_TOOLS_CLI_PACKER_H_
#define TFMT_TOOLS_CLI_PACKER_H_

#include "cli/arguments.h"
#include "cli/operation.h"
#include "interop/onednn/support.h"

namespace tfmt::cli {

struct PackPlan {
  std::string platform;
  std::vector<std::string> notes;         // What was assumed.
  std::vector<onednn::Packing> packings;  // One per tensor. An empty one leaves it as it is.
};

// `target` is "onednn" or "onednn:ISA". oneDNN takes its ISA once per process, so this asks in a
// child, and must be called before this process has used oneDNN. `scratch` is a folder.
absl::StatusOr<PackPlan> PlanPacking(const Archive& input, const std::string& target,
                                     const Rules<WeightUse>& rules, const std::string& scratch);

// Caps oneDNN as `target` says, which is "onednn" or "onednn:ISA".
absl::Status ChooseIsa(const std::string& target);

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_PACKER_H_
