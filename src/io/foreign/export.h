// Writing the types of file that hold each tensor in one layout of their own choice: safetensors,
// npy, npz, GGUF and model folders. Their readers only fill in a Catalog, which io/catalog.h
// explains.
//
// Such a file starts with a header that gives every tensor's size, so writing takes two rounds.
// Take an f32 tensor of shape (2, 17, 5, 3) in nChw16c that goes to safetensors. First
// ExportedLayout says that it will be row-major, so the header can give it 2,040 bytes before any
// value is read. That fixes every offset, so the rest is a Blueprint of jobs, which may run in any
// order. The header is written last.

#ifndef TFMT_IO_FOREIGN_EXPORT_H_
#define TFMT_IO_FOREIGN_EXPORT_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/draft/draft.h"
#include "io/draft/feed.h"
#include "io/slabs.h"
#include "io/system/atomic_file.h"
#include "tfmt/archive.h"

namespace tfmt {

// These files start with their tensors' sizes, so each is declared first and loaded when its turn
// comes.
struct Export {
  // Its bytes, cast to the layout's dtype.
  absl::StatusOr<Slabs> Open() const;

  std::string name;
  Layout layout;  // As ExportedLayout gives it. If it is row-major, it may reshape the tensor.
  std::function<absl::StatusOr<Tensor>()> load;      // Any thread may call it.
  std::shared_ptr<const UnknownArray> unknown = {};  // If set, the tensor is its bytes.
  bool cast = false;  // Whether the layout's dtype is the result of a cast from floats.
  std::shared_ptr<const Feed> feed = {};  // If set, it says more of what `load` gives.
};

struct ModelFolder;

struct ExportTarget {
  // `file`, or a new one if that is null.
  absl::StatusOr<std::shared_ptr<AtomicFile>> OpenFile() const;
  // The permissions that a file may have, so that the copy of a private input is private too.
  unsigned PrivateMode() const;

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
// the bytes that it would write.
absl::StatusOr<int64_t> CheckExports(ExportTarget target, std::vector<Export> tensors);

// A save whose every offset is fixed, and of which nothing is written yet. Its jobs refer to it.
struct PlannedSave {
  PlannedSave(ExportTarget place, std::vector<Export> exports)
      : target(std::move(place)), tensors(std::move(exports)) {}
  PlannedSave(const PlannedSave&) = delete;
  PlannedSave& operator=(const PlannedSave&) = delete;

  // Saves atomically. Returns notes for the user.
  absl::StatusOr<std::vector<std::string>> Save(const DraftOptions& options);
  // Sets `finish` for an output of one file. `complete` adds all that the jobs do not write.
  void FinishAsOneFile(std::function<absl::Status(TemporaryFile&, const Draft&)> complete);

  ExportTarget target;
  std::vector<Export> tensors;
  Blueprint blueprint;
  // Makes the files, has the draft fill them, adds their headers and commits them.
  std::function<absl::StatusOr<std::vector<std::string>>(Draft&)> finish;
};

// Makes the refusals of CheckExports, and writes nothing.
absl::StatusOr<std::unique_ptr<PlannedSave>> PlanExports(ExportTarget target,
                                                         std::vector<Export> tensors);

// Plans and saves. Returns notes for the user.
absl::StatusOr<std::vector<std::string>> SaveExports(ExportTarget target,
                                                     std::vector<Export> tensors);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_EXPORT_H_
