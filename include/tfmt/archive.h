// Files of named tensors: .tfmt archives, which keep each tensor's layout, and safetensors.

#ifndef TFMT_ARCHIVE_H_
#define TFMT_ARCHIVE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tfmt/tensor.h"
#include "tfmt/view.h"

namespace tfmt {

// Names, keys and values are UTF-8.
using Metadata = std::map<std::string, std::string>;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// When payloads are checked against their checksums. safetensors files have none.
enum class Checksums { kOnFirstAccess, kAtOpen, kNever };

struct OpenOptions {
  Checksums checksums = Checksums::kOnFirstAccess;
};

// What the index says of a tensor.
struct StoredTensor {
  Layout layout;
  int64_t offset = 0;  // The payload's place in the file.
  int64_t size_bytes = 0;
  bool quantized = false;
};

struct LoadedTensor {
  Tensor tensor;
  bool copied = false;  // If not, the tensor is the mapped file.
};

// A mapped file. Copies share it, and many threads may read it. Tensors from it are read-only and
// keep the mapping alive, even after the file is replaced or deleted.
//
//   absl::StatusOr<Archive> archive = Archive::Open("model.tfmt");
//   absl::StatusOr<Tensor> weights = archive->Get("conv1.weight");
class Archive {
 public:
  // Tells the type of file from its content, and checks the index and every layout against the
  // file's size. It touches no payload unless asked to, and runs no code from the file.
  static absl::StatusOr<Archive> Open(const std::string& path, const OpenOptions& options = {});

  const Metadata& metadata() const;
  // In the order of the file.
  const std::vector<std::string>& names() const;
  bool Contains(std::string_view name) const;
  absl::StatusOr<StoredTensor> Describe(std::string_view name) const;

  // The tensor as stored, with no copy (unless a safetensors payload is misaligned).
  absl::StatusOr<Tensor> Get(std::string_view name) const;

  // The tensor in the layout `wanted`: with no copy if the stored one has those addresses, else by
  // one reorder, which Copying::kNever refuses.
  absl::StatusOr<LoadedTensor> Get(std::string_view name, const Layout& wanted,
                                   Copying copying = Copying::kIfNeeded) const;
  absl::StatusOr<LoadedTensor> Get(std::string_view name, Format wanted,
                                   std::optional<DType> dtype = {},
                                   Copying copying = Copying::kIfNeeded) const;

  // The keys given to ArchiveWriter::AddOpaque for this tensor, and the bytes stored under one.
  absl::StatusOr<std::vector<std::string>> OpaqueKeys(std::string_view name) const;
  absl::StatusOr<Storage> GetOpaque(std::string_view name, std::string_view key) const;

  // Checks all that is stored for a tensor against its checksums, whatever the options say.
  absl::Status Verify(std::string_view name) const;
  bool has_checksums() const;

 private:
  class Impl;
  explicit Archive(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

// Writes a .tfmt archive one tensor at a time. The file at the path stays as it was until Commit
// succeeds, and is then replaced whole. For use by one thread at a time.
class ArchiveWriter {
 public:
  static absl::StatusOr<ArchiveWriter> Create(const std::string& path, Metadata metadata = {});
  ArchiveWriter(ArchiveWriter&&) noexcept;
  ArchiveWriter& operator=(ArchiveWriter&&) noexcept;
  ~ArchiveWriter();

  // Writes the tensor now, with its attributes. Dense permutations and row pitches are kept, other
  // views are compacted, and padding is written as zeros. A tensor with the memory, layout and
  // values of an earlier one is stored once.
  absl::Status Add(std::string_view name, const Tensor& tensor);

  // Stores, beside the tensor `name`, bytes that only another library can read. `key` must say all
  // that their meaning depends on.
  absl::Status AddOpaque(std::string_view name, std::string_view key, const Storage& bytes);

  absl::Status Commit();

 private:
  class Impl;
  explicit ArchiveWriter(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

// Saves atomically: as safetensors, in row-major order, if the path ends in ".safetensors", and
// else as a .tfmt archive. What safetensors cannot hold (4-bit dtypes, quantization) is refused.
absl::Status Save(const std::string& path, const NamedTensors& tensors,
                  const Metadata& metadata = {});

// A layout with its format, as a FlatBuffer of schema/layout.fbs. If the format's kind is not
// registered where it is read, the layout keeps its addresses and is `strided` or `mapped`.
std::string SerializeLayout(const Layout& layout);
absl::StatusOr<Layout> DeserializeLayout(std::string_view bytes);

}  // namespace tfmt

#endif  // TFMT_ARCHIVE_H_
