// The checks that every save and load makes before it changes a tensor's form.

#ifndef TFMT_IO_VALUES_LOSSES_H_
#define TFMT_IO_VALUES_LOSSES_H_

#include "io/values/underflow.h"
#include "tfmt/loss.h"

namespace tfmt {

// Refuses what `source` would lose as a tensor of `wanted` with no scales of its own: values that a
// cast destroys, values too small for an encoding, and carried fields. Codes are taken to be
// converted exactly, unless `requantize` is set.
absl::Status CheckLosses(const Tensor& source, const Layout& wanted, const AllowedLosses& allow,
                         bool requantize = false);

// Refuses to drop a carried field that `wanted` lacks, unless it holds only zeros.
absl::Status CheckCarriedFields(const Tensor& source, Format wanted, const AllowedLosses& allow);

// The error for values that are too small for the scales of `form`, such as "q6_k".
absl::Status RefuseUnderflow(std::string_view form, const Underflow& underflow);

// Refuses to drop `what` of a tensor, such as "axis names", in a file that is not a .tfmt file.
absl::Status CheckDropsAttribute(std::string_view what, const AllowedLosses& allow);
// The same for whichever attributes `tensor` has.
absl::Status CheckDropsAttributes(const Tensor& tensor, const AllowedLosses& allow);

}  // namespace tfmt

#endif  // TFMT_IO_VALUES_LOSSES_H_
