// The parts of the DLPack protocol that only the Python bindings need.

#ifndef TFMT_INTEROP_DLPACK_PROTOCOL_H_
#define TFMT_INTEROP_DLPACK_PROTOCOL_H_

#include <utility>

#include "tfmt/dlpack.h"

namespace tfmt {

// The major and minor version that tfmt writes, and the newest that it asks others for. 1.1 is the
// first with 8-bit floats.
inline constexpr std::pair<int, int> kDLPackVersion = {1, 1};

// Calls the deleter of a tensor that no receiver took.
void DeleteDLPack(DLManagedTensorVersioned* managed);
void DeleteDLPack(DLManagedTensor* managed);

// Always gives a row-major copy, and sets the flag that says so.
absl::StatusOr<DLManagedTensorVersioned*> CopyToDLPack(const Tensor& tensor);

}  // namespace tfmt

#endif  // TFMT_INTEROP_DLPACK_PROTOCOL_H_
