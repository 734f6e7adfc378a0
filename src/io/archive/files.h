// What the command line and the Python bindings need to know about files, beyond tfmt/archive.h.

#ifndef TFMT_IO_ARCHIVE_FILES_H_
#define TFMT_IO_ARCHIVE_FILES_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tfmt/archive.h"

namespace tfmt {

// The type that a path's extension names, in any case. A path that ends in '/' names a folder.
std::optional<FileType> TypeOfPath(std::string_view path);

// For a safetensors file of scaled FP8 weights, an archive of its codes and scales as they lie. Any
// other archive is returned as it is, and so is one whose tensors were written to.
absl::StatusOr<Archive> Unjoined(const Archive& archive);

// Saves text as tensors are saved: atomically, and staged if a StagedSaves lives.
absl::Status SaveText(const std::string& path, std::string_view text);

// JoinParts for writers that cannot agree on one save_id: part i must have been given
// `save_ids[i]`.
absl::Status JoinParts(const std::string& path, const std::vector<std::string>& save_ids,
                       const Metadata& metadata);

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_FILES_H_
