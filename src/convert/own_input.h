// Telling whether an output would replace the files that its tensors come from.

#ifndef TFMT_CONVERT_OWN_INPUT_H_
#define TFMT_CONVERT_OWN_INPUT_H_

#include <string>
#include <vector>

#include "io/foreign/export.h"

namespace tfmt {

// The paths of the files that hold the input's tensors. For tensors in memory, those are the files
// that they are mapped from, whichever library mapped them.
std::vector<std::string> FilesBehind(const Archive& input);

std::vector<FileId> IdsOf(const std::vector<std::string>& files);

// Whether saving `target` replaces or removes the input's file, or one of `files`.
bool ReplacesInput(const Archive& input, const std::vector<std::string>& files,
                   const ExportTarget& target);

// Refuses a path that is one of several files that make up the input.
absl::Status CheckIsNoShard(const Archive& input, const std::string& path);

}  // namespace tfmt

#endif  // TFMT_CONVERT_OWN_INPUT_H_
