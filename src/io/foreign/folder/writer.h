// Saving a model's folder.

#ifndef TFMT_IO_FOREIGN_FOLDER_WRITER_H_
#define TFMT_IO_FOREIGN_FOLDER_WRITER_H_

#include <vector>

#include "io/foreign/export.h"

namespace tfmt {

// Makes every refusal of a save that does not depend on values. Returns the bytes that the
// folder would get: the weights with their headers, the index, the config and the copied files.
absl::StatusOr<int64_t> CheckFolderSave(const ExportTarget& target,
                                        const std::vector<Export>& tensors);

absl::Status PlanFolder(PlannedSave& save);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_WRITER_H_
