// The files of a model's folder that are neither its weights nor its config.

#ifndef TFMT_IO_FOREIGN_FOLDER_SIDE_FILES_H_
#define TFMT_IO_FOREIGN_FOLDER_SIDE_FILES_H_

#include <string>
#include <vector>

#include "io/system/atomic_folder.h"

namespace tfmt {

// Copies the small files of the folder `source`, with links resolved. A file that the output
// already has is replaced only if it is a part of a model, as a tokenizer is. Appends to `notes`.
absl::Status CopySideFiles(const std::string& source, bool replaces_model, AtomicFolder& output,
                           std::vector<std::string>& notes);

// Refuses to replace the output's file `name`, if it has one that is not part of a model there.
absl::Status CheckReplaceable(const AtomicFolder& output, const std::string& name,
                              bool replaces_model);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_SIDE_FILES_H_
