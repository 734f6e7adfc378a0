// AutoGPTQ stores a bias with each quantized layer, which is all zeros if the layer has none. Its
// own loaders put up with that, but mlx-lm does not.

#ifndef TFMT_CONVERT_RUNTIMES_ZERO_BIASES_H_
#define TFMT_CONVERT_RUNTIMES_ZERO_BIASES_H_

#include "convert/runtimes/folder_model.h"

namespace tfmt {

// Leaves out each bias of a GPTQ or AWQ layer that is all zeros, unless the model has such a bias.
absl::Status LeaveOutZeroBiases(const FolderModel& model, std::vector<Decision>& decisions);

}  // namespace tfmt

#endif  // TFMT_CONVERT_RUNTIMES_ZERO_BIASES_H_
