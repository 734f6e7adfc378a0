// What the commands that read and write files share.

#ifndef TFMT_TOOLS_CLI_FILES_H_
#define TFMT_TOOLS_CLI_FILES_H_

#include <string>

#include "core/json.h"
#include "tfmt/archive.h"

namespace tfmt::cli {

// The bytes of all tensors' values, for a progress bar.
int64_t TotalBytes(const Archive& archive);

// One tensor of `tfmt inspect --json`.
Json::Members DescribeTensor(const Archive& archive, const std::string& name);

// Says what was written to `path`; as JSON, with `more` added.
absl::Status ReportWritten(const std::string& path, bool json, Json::Members more = {});

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_FILES_H_
