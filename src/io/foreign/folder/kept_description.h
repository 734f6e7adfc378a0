// Keeping the input's description of its quantization, for an output whose quantized layers are all
// as they were read. Only the lists of layers change, where layers were renamed or decoded.

#ifndef TFMT_IO_FOREIGN_FOLDER_KEPT_DESCRIPTION_H_
#define TFMT_IO_FOREIGN_FOLDER_KEPT_DESCRIPTION_H_

#include <map>
#include <string>
#include <vector>

#include "io/foreign/export.h"
#include "io/foreign/folder/config.h"

namespace tfmt {

// Brings up to date the descriptions in `config`, and those in `files`, which are the
// quantization's own files by name. `method` is what FolderMethodOf gives.
absl::Status UpdateKeptDescriptions(const ExportTarget& target, const std::vector<Export>& tensors,
                                    const std::string& method, Config& config,
                                    std::map<std::string, Config>& files);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_KEPT_DESCRIPTION_H_
