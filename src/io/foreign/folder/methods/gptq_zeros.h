// What the zero points of a GPTQ layer mean.
//
// Version 1 stores each zero point less 1, so it has no room for a zero point of 0. GPTQModel
// subtracts 0x11111111 from a whole word of eight, which stores a 0 as 15 and borrows from its
// neighbour. Older writers overwrite the neighbours, and some readers take a 15 for 16. So a stored
// 15 can be read only if the config names its writer. Other numbers of bits are alike.

#ifndef TFMT_IO_FOREIGN_FOLDER_METHODS_GPTQ_ZEROS_H_
#define TFMT_IO_FOREIGN_FOLDER_METHODS_GPTQ_ZEROS_H_

#include "io/foreign/folder/config.h"
#include "io/foreign/folder/layers.h"

namespace tfmt {

// The major and minor version of GPTQModel, if the config names that as its writer.
using GptqModelVersion = std::optional<std::pair<int64_t, int64_t>>;
GptqModelVersion GptqModelVersionOf(const Config& config);

// Reads the layer's zero points, and refuses them if their meaning is in doubt. `centered` is
// whether the config says that they all lie in the middle. A layer with zero points that version 1
// cannot hold becomes one of version 2.
absl::Status SettleGptqZeros(const RawArrays& arrays, bool centered, const GptqModelVersion& writer,
                             Layer& layer);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_METHODS_GPTQ_ZEROS_H_
