// Comparing the values of two tensors, in one pass over both.

#ifndef TFMT_CONVERT_COMPARE_H_
#define TFMT_CONVERT_COMPARE_H_

#include "tfmt/diff.h"

namespace tfmt {

// Whether the two have the same layout and bytes, in their scales too.
bool SameBytes(const Tensor& a, const Tensor& b);

// Nothing if all values are equal. Requires equal shapes.
absl::StatusOr<std::optional<ValueDifference>> CompareValues(const Tensor& a, const Tensor& b);

}  // namespace tfmt

#endif  // TFMT_CONVERT_COMPARE_H_
