// What converting and comparing need from an archive, beyond its public methods.

#ifndef TFMT_IO_ARCHIVE_INTERNALS_H_
#define TFMT_IO_ARCHIVE_INTERNALS_H_

#include "io/catalog.h"
#include "io/draft/feed.h"

namespace tfmt {

class ArchiveInternals {
 public:
  // An archive whose tensors are these, with no file behind it. Only Peek reads them.
  static absl::StatusOr<Archive> FromTensors(const NamedTensors& tensors);

  // Gives a variant of the entry with this number.
  using Loader = std::function<absl::StatusOr<Tensor>(size_t entry, size_t variant)>;
  // An archive whose tensors come from `load`. It has the file and the options of `like`, if that
  // is not null.
  static absl::StatusOr<Archive> FromLoader(Catalog catalog, Loader load, const Archive* like);

  // An archive of other tensors in the sources of `like`, with its name and its options. `recipe`
  // has all that their values depend on, but for those of `like`.
  static absl::StatusOr<Archive> FromCatalog(Catalog catalog, const Archive& like,
                                             std::string_view recipe);

  // A variant, for reading only: it may be misaligned, and Archive::Release frees its pages even if
  // the archive is writable. By default it is the variant that Get gives.
  static absl::StatusOr<Tensor> Peek(const Archive& archive, std::string_view name,
                                     std::optional<size_t> variant = {});

  // Whether `unit` rows at a time of the variant that Get gives can be read without the rest.
  static bool CanPeekRows(const Archive& archive, std::string_view name, int64_t unit);
  // Peeks at some rows, or bytes if the dtype is unknown. Requires CanPeekRows.
  static absl::StatusOr<Tensor> PeekRows(const Archive& archive, std::string_view name, Rows rows);
  // The ranges of the archive's sources that Peek or PeekRows reads, as far as they are known.
  static InputRanges ReadsOf(const Archive& archive, std::string_view name,
                             std::optional<Rows> rows);

  // Whether another process that opens the same path gets the same tensors.
  static bool CanBeOpenedAgain(const Archive& archive);
  // A text that changes when those tensors do. Gives nothing if a change might not show.
  static std::optional<std::string> VersionOf(const Archive& archive);

  // As the function Unjoined in io/archive/files.h.
  static absl::StatusOr<Archive> Unjoined(const Archive& archive);
  // The catalog's folder. A layer that the user has written to no longer counts as joined, since
  // its original arrays are out of date.
  static std::shared_ptr<const ModelFolder> FolderOf(const Archive& archive);

  // Requires that the archive contains `name`.
  static const Catalog::Entry& EntryOf(const Archive& archive, std::string_view name);
  static const Catalog& CatalogOf(const Archive& archive);
  static const AllowedLosses& Allowed(const Archive& archive);
  static bool IsWritable(const Archive& archive);
  // The file that was opened. Any shards are among the catalog's sources.
  static std::optional<FileId> FileOf(const Archive& archive);

 private:
  static bool IsEdited(const Archive& archive, std::string_view name);
};

// Slices a tensor along its first axes.
absl::StatusOr<Tensor> SliceAxes(Tensor tensor, absl::Span<const AxisSlice> slices);

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_INTERNALS_H_
