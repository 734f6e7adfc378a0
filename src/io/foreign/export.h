// Writing the types of file that hold only row-major tensors.

#ifndef TFMT_IO_FOREIGN_EXPORT_H_
#define TFMT_IO_FOREIGN_EXPORT_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/slabs.h"
#include "io/system/temporary_file.h"
#include "tfmt/archive.h"

namespace tfmt {

// These files start with their tensors' sizes, so each is declared first and loaded when its turn
// comes.
struct Export {
  // Its bytes, cast to the layout's dtype.
  absl::StatusOr<Slabs> Open() const;
  absl::Status AppendTo(TemporaryFile& file) const;

  std::string name;
  Layout layout;  // Row-major.
  std::function<absl::StatusOr<Tensor>()> load;
  std::shared_ptr<const UnknownArray> unknown = {};  // If set, the tensor is its bytes.
  bool cast = false;  // Whether the layout's dtype is the result of a cast from floats.
};

// The error for a tensor whose scales, or whose dtype, `type_name` cannot hold.
absl::Status ScalesWouldBeLost(std::string_view name);
absl::Status LacksDType(std::string_view type_name, const Export& tensor);

// Refuses a tensor that a file of `type` cannot hold.
absl::Status CheckExport(FileType type, const Export& tensor);
absl::Status CheckExportMetadata(FileType type, const Metadata& metadata);

absl::Status WriteExports(FileType type, TemporaryFile& file, const std::vector<Export>& tensors,
                          const Metadata& metadata);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_EXPORT_H_
