// Bringing a folder's config up to date with the tensors that are written into it.

#ifndef TFMT_IO_FOREIGN_FOLDER_OUTPUT_CONFIG_H_
#define TFMT_IO_FOREIGN_FOLDER_OUTPUT_CONFIG_H_

#include <string>
#include <vector>

#include "io/foreign/export.h"
#include "io/foreign/folder/config.h"

namespace tfmt {

// The encoding that the quantized tensors have, such as "gptq", or "" if there are none. Refuses a
// set of tensors that no config can describe.
absl::StatusOr<std::string> FolderMethodOf(const std::vector<Export>& tensors);

// Replaces what `config` says about quantization. `centered` is whether all zeros of GPTQ's layers
// lie in the middle of the codes' range, as some kernels take on trust.
void SetQuantization(Config& config, const std::string& method, const std::vector<Export>& tensors,
                     bool centered);

// Makes the config's dtype that of most plain weights.
void SetModelDType(Config& config, const std::vector<Export>& tensors);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_OUTPUT_CONFIG_H_
