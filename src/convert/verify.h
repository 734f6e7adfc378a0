// Checking all tensors of an archive, for the command line.

#ifndef TFMT_CONVERT_VERIFY_H_
#define TFMT_CONVERT_VERIFY_H_

#include <vector>

#include "tfmt/convert.h"

namespace tfmt {

// What Archive::Verify gives for each of the names, on all cores.
absl::StatusOr<std::vector<absl::Status>> VerifyAll(const Archive& archive,
                                                    const ProgressCallback& progress);

}  // namespace tfmt

#endif  // TFMT_CONVERT_VERIFY_H_
