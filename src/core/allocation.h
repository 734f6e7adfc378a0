// Where large buffers come from.

#ifndef TFMT_CORE_ALLOCATION_H_
#define TFMT_CORE_ALLOCATION_H_

#include <functional>

#include "tfmt/tensor.h"

namespace tfmt {

inline constexpr int64_t kLargeBytes = int64_t{24} << 20;

// If set, Storage::Allocate asks it for anything over kLargeBytes. Set it while nothing runs.
std::function<absl::StatusOr<Storage>(int64_t)>& LargeAllocator();

}  // namespace tfmt

#endif  // TFMT_CORE_ALLOCATION_H_
