// Telling what a file is from its content, and reading its catalog.

#ifndef TFMT_IO_ARCHIVE_FILE_TYPE_H_
#define TFMT_IO_ARCHIVE_FILE_TYPE_H_

#include <string>

#include "io/catalog.h"

namespace tfmt {

// `path` is empty for bytes in memory, which cannot name further files.
absl::StatusOr<Catalog> ReadCatalog(const std::shared_ptr<const Source>& file,
                                    const std::string& path);

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_FILE_TYPE_H_
