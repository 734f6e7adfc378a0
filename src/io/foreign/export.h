// Writing the types of file that hold each tensor in one layout of their own choice: safetensors,
// npy, npz, GGUF and model folders. Their readers only fill in a Catalog, which io/catalog.h
// explains.
//
// Such a file starts with a header that gives every tensor's size, so writing takes two rounds.
// Take an f32 tensor of shape (2, 17, 5, 3) in nChw16c that goes to safetensors. First
// ExportedLayout says that it will be row-major, so the header can give it 2,040 bytes before any
// value is read. When its turn comes, `load` returns the tensor, which is reordered and written a
// few megabytes at a time.

#ifndef TFMT_IO_FOREIGN_EXPORT_H_
#define TFMT_IO_FOREIGN_EXPORT_H_

#include <functional>
#include <map>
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
  absl::Status WriteAt(TemporaryFile& file, int64_t offset) const;

  std::string name;
  Layout layout;  // As ExportedLayout gives it. If it is row-major, it may reshape the tensor.
  std::function<absl::StatusOr<Tensor>()> load;
  std::shared_ptr<const UnknownArray> unknown = {};  // If set, the tensor is its bytes.
  bool cast = false;  // Whether the layout's dtype is the result of a cast from floats.
};

struct ModelFolder;

struct ExportTarget {
  // `file`, or a new one if that is null.
  absl::StatusOr<std::shared_ptr<AtomicFile>> OpenFile() const;

  std::string path;
  FileType type;
  TypedMetadata metadata = {};
  // Whether the metadata came with types and an order. If not, it is text in the order of its keys.
  bool is_typed = false;
  std::optional<int64_t> shard_size = {};
  AllowedLosses allow = {};
  std::shared_ptr<const ModelFolder> source_folder = {};  // Gives a folder its other files.
  std::vector<FileId> input_files = {};  // The files that the tensors are read from.
  // The input's name of each tensor that was renamed, by its new name.
  std::map<std::string, std::string> old_names = {};
  // Files that a folder gets in place of the input's, by name.
  std::map<std::string, std::string> text_files = {};
  TypedMetadata input_metadata = {};  // The input's, if that is typed.
  WriteWatcher watcher = {};
  std::shared_ptr<AtomicFile> file = {};
};

// The layout in which a file of `type` holds a tensor that is laid out as `layout`. It is
// row-major, or for an encoded tensor has the same codes. Refuses an encoding that the type lacks.
absl::StatusOr<Layout> ExportedLayout(FileType type, const Layout& layout);

// Runs of tensors that have at most `size` bytes, unless one tensor has more. There is at least
// one.
absl::StatusOr<std::vector<absl::Span<const Export>>> CutIntoShards(
    const std::vector<Export>& tensors, std::optional<int64_t> size);

// The error for a tensor whose scales, or whose dtype, `type_name` cannot hold.
absl::Status ScalesWouldBeLost(FileType type, std::string_view name);
absl::Status LacksDType(std::string_view type_name, const Export& tensor);

// Refuses a tensor that a file of `type` cannot hold.
absl::Status CheckExport(FileType type, const Export& tensor);
absl::Status CheckExportMetadata(const ExportTarget& target);

// Makes every refusal of SaveExports that does not depend on values, and writes nothing. Returns
// the bytes that it would write. For an npz file that is an estimate.
absl::StatusOr<int64_t> CheckExports(ExportTarget target, std::vector<Export> tensors);

// Saves atomically, straight from the tensors. Returns notes for the user.
absl::StatusOr<std::vector<std::string>> SaveExports(ExportTarget target,
                                                     std::vector<Export> tensors);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_EXPORT_H_
