// Bringing a folder's config up to date with the tensors that are written into it.

#ifndef TFMT_IO_FOREIGN_FOLDER_OUTPUT_CONFIG_H_
#define TFMT_IO_FOREIGN_FOLDER_OUTPUT_CONFIG_H_

#include <map>
#include <string>
#include <vector>

#include "io/foreign/export.h"
#include "io/foreign/folder/config.h"
#include "io/foreign/folder/output_layers.h"

namespace tfmt {

// The text of config.json and of the quantization's side files, by name. `base` is the input's
// config, or the output folder's if the input has none. `centered` is whether all zeros of GPTQ's
// layers lie in the middle of the codes' range, as some kernels take on trust. A save calls this
// before it writes, to check and to count, and again after the weights; the names must not change.
absl::StatusOr<std::map<std::string, std::string>> ConfigFilesOf(const ExportTarget& target,
                                                                 const std::vector<Export>& tensors,
                                                                 const std::string& method,
                                                                 Config base, bool centered);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_OUTPUT_CONFIG_H_
