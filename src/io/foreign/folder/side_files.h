// The files of the input's folder that a conversion carries along: all but the weights that it
// converts, their copies, the config that it rewrites, and what must not leave that folder.

#ifndef TFMT_IO_FOREIGN_FOLDER_SIDE_FILES_H_
#define TFMT_IO_FOREIGN_FOLDER_SIDE_FILES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/foreign/folder/file_roles.h"
#include "io/system/atomic_folder.h"

namespace tfmt {

struct SideFile {
  std::string name;  // Relative to the folder.
  std::string path;  // With links resolved.
  int64_t size;
  unsigned mode;
  FileRole role;
};

struct SideFiles {
  std::vector<SideFile> files;
  std::map<std::string, unsigned> subfolder_modes;
  std::vector<std::string> notes;  // On what is left out.
};

// `weights` is what FindWeights gives for `source`. A subfolder is passed over if it is `output`,
// or holds an earlier conversion.
absl::StatusOr<SideFiles> ListSideFiles(
    const std::string& source, const std::string& weights, const std::string& output,
    absl::FunctionRef<bool(const std::string& subfolder)> is_earlier_save);

// Copies `files`, which are among `all`, a piece at a time. No copy gets a permission beyond
// `limit`.
absl::Status CopySideFiles(const SideFiles& all, const std::vector<SideFile>& files, unsigned limit,
                           AtomicFolder& output);

bool HasSameBytes(const SideFile& file, const std::string& other);

// The permissions that are left to a file by the mode of a folder which holds it.
unsigned ModeWithin(unsigned folder_mode);

// "'a' and 2 other files". There must be at least one name.
std::string SomeFilesText(const std::vector<std::string>& names);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_SIDE_FILES_H_
