// Keeping device memory out of host operations.

#ifndef TFMT_TENSOR_HOST_H_
#define TFMT_TENSOR_HOST_H_

#include "base/text.h"
#include "tfmt/tensor.h"

namespace tfmt {

inline absl::Status CheckHost(const Storage& storage) {
  if (storage.device == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("this operation runs on the host, and the tensor is in ",
                                           storage.device->Describe(), "; download it first"));
}

}  // namespace tfmt

#endif  // TFMT_TENSOR_HOST_H_
