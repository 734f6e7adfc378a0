// What a Queue enqueues.

#ifndef TFMT_INTEROP_OPENCL_OPERATIONS_H_
#define TFMT_INTEROP_OPENCL_OPERATIONS_H_

#include "interop/opencl/memory.h"

namespace tfmt::opencl {

absl::Status EvaluateOnDevice(QueueState& state, const Expr& expression, const Tensor& out,
                              Commands& commands);

// Both reorder and cast on the host, so any format and any quantization serve.
absl::Status CopyToDevice(QueueState& state, const Tensor& source, const Tensor& destination,
                          Commands& commands);
absl::Status CopyToHost(QueueState& state, const Tensor& source, const Tensor& destination,
                        Commands& commands);

}  // namespace tfmt::opencl

#endif  // TFMT_INTEROP_OPENCL_OPERATIONS_H_
