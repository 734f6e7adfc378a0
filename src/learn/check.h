// Comparing what an encoding writes with what the packer does.

#ifndef TFMT_LEARN_CHECK_H_
#define TFMT_LEARN_CHECK_H_

#include "learn/black_box.h"

namespace tfmt::learning {

// `encoding`, with the padding that the packer has if it takes shapes that do not fill their tiles.
// If no padding is the packer's, the check will say so.
absl::StatusOr<Encoding> WithPadding(BlackBox& box, Encoding encoding);

struct Verdict {
  absl::Status status;
  // If the two agree on the probe's shape for all values, the shape on which they differ.
  std::optional<Extents> shape = {};
};

// Tries both on many kinds of values, and on many multiples of `step`.
Verdict Check(BlackBox& box, const Encoding& encoding, Extents probe, Extents step);

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_CHECK_H_
