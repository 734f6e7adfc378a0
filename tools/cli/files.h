// What the commands that read and write files share.

#ifndef TFMT_TOOLS_CLI_FILES_H_
#define TFMT_TOOLS_CLI_FILES_H_

#include <string>

#include "cli/commands.h"
#include "core/json.h"
#include "tfmt/archive.h"

namespace tfmt::cli {

absl::StatusOr<Archive> OpenInput(const std::string& path, const Arguments& arguments);

// Checks the output's extension. From then on, large buffers are backed by files in its folder, so
// that private memory stays small whatever the size of a tensor.
absl::StatusOr<FileType> PrepareOutput(const Arguments& arguments);
absl::StatusOr<ArchiveWriter> CreateWriter(const Arguments& arguments, const Metadata& metadata);

// The layouts of all variants.
std::vector<Layout> LayoutsOf(const StoredTensor& stored);

// Writes the tensor `name` of `input`, as a set or as sequences if it is stored so.
absl::Status CopyTensor(const Archive& input, const std::string& name, const StoreAs& as,
                        ArchiveWriter& writer);
absl::Status CopyOpaque(const Archive& input, const std::string& name, const std::string& key,
                        ArchiveWriter& writer);

// The bytes of all tensors' values, for a progress bar.
int64_t TotalBytes(const Archive& archive);

// One tensor of `tfmt inspect --json`.
Json::Members DescribeTensor(const Archive& archive, const std::string& name);

// Says what was written to `path`; as JSON, with `more` added.
absl::Status ReportWritten(const std::string& path, bool json, Json::Members more = {});

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_FILES_H_
