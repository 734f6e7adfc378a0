// Finding the mix that has the least estimated loss within a size.
//
// Each weight's options are the types that fit its rows. A sample of its rows is quantized to each
// of them, as the conversion would do it, and convert/mixes/estimate.h gives the loss.

#ifndef TFMT_CONVERT_MIXES_BUDGET_H_
#define TFMT_CONVERT_MIXES_BUDGET_H_

#include "absl/functional/function_ref.h"
#include "convert/mixes/mix.h"

namespace tfmt {

// `rules` have a size, and `plan` tells what they give with a mix. Refuses a size that no mix
// meets. `progress` can cancel the work.
absl::StatusOr<Mix> MixForSize(const Archive& input, const Rules& rules,
                               const ProgressCallback& progress,
                               absl::FunctionRef<absl::StatusOr<ConversionPlan>(const Mix&)> plan);

}  // namespace tfmt

#endif  // TFMT_CONVERT_MIXES_BUDGET_H_
