// What a Queue enqueues. kernel_writer.h explains the kernels.

#ifndef TFMT_OPENCL_OPERATIONS_H_
#define TFMT_OPENCL_OPERATIONS_H_

#include "opencl/memory.h"

namespace tfmt::opencl {

absl::Status EvaluateOnDevice(QueueState& state, const Expr& expression, const Tensor& out,
                              Commands& commands);

// The tensors of these three have one shape.
absl::Status ReorderOnDevice(QueueState& state, const Tensor& source, const Tensor& destination,
                             Commands& commands);
// Quantized and encoded values cross the bus packed, and are decoded on the other side. All else is
// reordered and cast on the host.
absl::Status CopyToDevice(QueueState& state, const Tensor& source, const Tensor& destination,
                          Commands& commands);
absl::Status CopyToHost(QueueState& state, const Tensor& source, const Tensor& destination,
                        Commands& commands);

// Whether a write of `source` may leave fields of an encoded `destination` as they are, such as a
// bias that its formula does not use.
bool KeepsFields(const Tensor& source, const Tensor& destination);

// A copy of `source` on the host, in the same layout. Waits for it.
absl::StatusOr<Tensor> Fetch(QueueState& state, const Tensor& source, Commands& commands);

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_OPERATIONS_H_
