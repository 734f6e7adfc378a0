// NumPy's files: an npy is a header and one array, and an npz is a zip of those.

#ifndef TFMT_IO_FOREIGN_NPY_H_
#define TFMT_IO_FOREIGN_NPY_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/catalog.h"
#include "io/foreign/export.h"

namespace tfmt {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  // The size of the array in the file, where even a value of 4 bits takes a byte.
  int64_t StoredBytes() const;
  bool NeedsDecoding() const { return big_endian || BitWidth(layout->dtype()) < 8; }
  // Turns the stored bytes into those of the layout, in place.
  void Decode(Storage& bytes) const;

  std::shared_ptr<const Layout> layout;
  int64_t size;  // Of the header, after which the array starts.
  bool big_endian;
  std::optional<UnknownArray> unknown = {};  // If set, the layout describes its bytes.
};

// The error for an array that tfmt can only copy, which says what it is.
absl::Status RefuseUnknownNpy(const UnknownArray& array);

// The name of a tensor's member in an npz file, without ".npy". A name that would lead out of the
// folder when the file is unzipped, or that readers skip, is percent-encoded, and its member has
// kEncodedNameComment.
std::string NpzMemberName(const std::string& name);
inline constexpr std::string_view kEncodedNameComment = "tfmt: the name is percent-encoded";
// Whether a member is a folder, or what macOS adds to a zip file.
bool IsZipClutter(std::string_view member);

// `read(n)` gives the next n bytes of a file that has `file_size`.
absl::StatusOr<NpyHeader> ReadNpyHeader(
    int64_t file_size, absl::FunctionRef<absl::StatusOr<std::string>(int64_t)> read);
absl::StatusOr<std::string> EncodeNpyHeader(const Export& tensor);

absl::StatusOr<Catalog> ReadNpyCatalog(const std::shared_ptr<const Source>& file, std::string name);
absl::StatusOr<Catalog> ReadNpzCatalog(const std::shared_ptr<const Source>& file);

// Requires exactly one tensor.
absl::Status PlanNpy(PlannedSave& save);
absl::Status PlanNpz(PlannedSave& save);
absl::StatusOr<int64_t> NpzBytes(const std::vector<Export>& tensors);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_NPY_H_
