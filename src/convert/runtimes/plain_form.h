// The tensors that a model's folder would have if it were not quantized. Those of a quantized
// folder may have other names, be transposed, or be stacked in another way.

#ifndef TFMT_CONVERT_RUNTIMES_PLAIN_FORM_H_
#define TFMT_CONVERT_RUNTIMES_PLAIN_FORM_H_

#include <vector>

#include "convert/decision.h"
#include "convert/input_model.h"

namespace tfmt {

// The decisions of a conversion that decodes every weight to f32, but for those that leave a tensor
// out. Each has its `origin` filled in.
absl::StatusOr<std::vector<Decision>> PlainFormOf(const InputModel& model);

}  // namespace tfmt

#endif  // TFMT_CONVERT_RUNTIMES_PLAIN_FORM_H_
