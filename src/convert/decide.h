// The first step of a conversion: from rules to a decision for each tensor.

#ifndef TFMT_CONVERT_DECIDE_H_
#define TFMT_CONVERT_DECIDE_H_

#include <vector>

#include "convert/decision.h"
#include "convert/input_model.h"
#include "convert/mixes/mix.h"
#include "tfmt/convert.h"

namespace tfmt {

struct Decisions {
  std::vector<Decision> tensors;  // One for each of the input's, in their order.
  // They as they were before Arrange, if that has given any of them a `load`. Such a function
  // cannot be sent to a worker, so the worker arranges these again.
  std::vector<Decision> unarranged;
  Warnings notes;
  TypedMetadata record;  // The keys that tell which mix and which importance matrix were used.
};

// `output` is the type of file to write, or nothing for a load into memory. A load replaces
// nothing, so it accepts a bare rule that applies to no tensor. `model` must outlive the result.
// If the rules have a size, `sized` is the mix that stands for it.
absl::StatusOr<Decisions> Decide(const InputModel& model, const Rules& rules,
                                 std::optional<FileType> output, const AllowedLosses& allow,
                                 const Mix* sized = nullptr);

// The last step of Decide, which splits, joins or transposes tensors as the output's runtime wants.
absl::Status Arrange(const InputModel& model, FileType output, const AllowedLosses& allow,
                     std::vector<Decision>& decisions);

// Whether the input's tensor can be made again from the output's.
bool IsReversible(const Decision& decision, const StoredTensor& stored, bool requantize);

// The layouts of the scales, and of any zero points, that a decision's `quantize` gives.
absl::StatusOr<std::vector<Layout>> ParameterLayouts(const Decision& decision);

}  // namespace tfmt

#endif  // TFMT_CONVERT_DECIDE_H_
