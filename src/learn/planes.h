// Giving a draft its planes and tiles.

#ifndef TFMT_LEARN_PLANES_H_
#define TFMT_LEARN_PLANES_H_

#include "learn/draft.h"

namespace tfmt::learning {

// The encoding of `draft` with a plane for each of the packer's arrays, and a rest where the packer
// has one. It is complete, and says nothing yet about padding.
absl::StatusOr<Encoding> WithPlanes(BlackBox& box, const Draft& draft, Extents unit);

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_PLANES_H_
