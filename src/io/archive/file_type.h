// Telling what a file is: an input from its content, and an output from its extension.

#ifndef TFMT_IO_ARCHIVE_FILE_TYPE_H_
#define TFMT_IO_ARCHIVE_FILE_TYPE_H_

#include <string>

#include "io/archive/files.h"
#include "io/catalog.h"

namespace tfmt {

// `path` is empty for bytes in memory, which cannot name further files.
absl::StatusOr<Catalog> ReadCatalog(const std::shared_ptr<const Source>& file,
                                    const std::string& path);

inline constexpr char kOutputEndings[] =
    ".tfmt, .safetensors, .npy, .npz or .gguf, or in / for a folder";

// The type of file that a save to `path` writes. Refuses the extension of a type that tfmt knows
// and does not write, and one that is a near miss of a type that it writes.
absl::StatusOr<FileType> OutputType(const std::string& path);

// Whether one letter that is added, left out, replaced or swapped with the next makes them equal.
bool DiffersByOneSlip(std::string_view a, std::string_view b);

// Refuses a path that would not give a .tfmt file. `content` is what needs one, such as "parts".
absl::Status CheckTfmtOutput(const std::string& path, std::string_view content);
// Refuses a path whose type has no shards.
absl::Status CheckShardedOutput(const std::string& path);

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_FILE_TYPE_H_
