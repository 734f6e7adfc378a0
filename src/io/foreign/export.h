// Writing the types of file that hold only row-major tensors.

#ifndef TFMT_IO_FOREIGN_EXPORT_H_
#define TFMT_IO_FOREIGN_EXPORT_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/slabs.h"
#include "io/system/atomic_file.h"
#include "tfmt/archive.h"

namespace tfmt {

// These files start with their tensors' sizes, so each is declared first and loaded when its turn
// comes.
struct Export {
  // Its bytes, cast to the layout's dtype.
  absl::StatusOr<Slabs> Open() const;
  absl::Status AppendTo(AtomicFile& file) const;

  std::string name;
  Layout layout;  // Row-major.
  std::function<absl::StatusOr<Tensor>()> load;
};

// The type that a path's extension names, in any case.
std::optional<FileType> TypeOfPath(std::string_view path);

// The error for a tensor whose scales, or whose dtype, `type_name` cannot hold.
absl::Status ScalesWouldBeLost(std::string_view name);
absl::Status LacksDType(std::string_view type_name, const Export& tensor);

absl::Status WriteExports(FileType type, const std::string& path,
                          const std::vector<Export>& tensors, const Metadata& metadata);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_EXPORT_H_
