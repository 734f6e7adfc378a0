// Files of named tensors: .tfmt archives, which keep each tensor's layout, and safetensors, npy,
// npz, GGUF and model folders. docs/archives.md has the rules and the limits.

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
#include "tfmt/loss.h"
#include "tfmt/metadata.h"
#include "tfmt/quantization.h"
#include "tfmt/sequence.h"
#include "tfmt/tensor.h"
#include "tfmt/tensor_set.h"
#include "tfmt/view.h"

namespace tfmt {
class ArchiveInternals;  // Internal.
}

#pragma GCC visibility push(default)
namespace tfmt {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

enum class FileType { kTfmt, kSafetensors, kNpy, kNpz, kGguf, kFolder };

// When the tensors of a .tfmt file are checked against their checksums. Those of an npz file are
// checked whenever they are read. The other types of file have no checksums.
enum class Checksums { kOnFirstAccess, kAtOpen, kNever };

struct OpenOptions {
  Checksums checksums = Checksums::kOnFirstAccess;
  // If false, tensors are read into memory of their own. That suits network file systems, where a
  // mapped file that fails or is cut short would crash the program.
  bool map = true;
  // If true, a tensor that is misaligned for its dtype in the file is copied. If false, it is
  // handed out as it lies. tfmt's own operations accept misaligned tensors.
  bool align = true;
  // If true, tensors may be written. They are mapped copy-on-write, so the file never changes. A
  // write shows in every tensor that this archive gives for the same variant. FromBytes ignores
  // this option.
  bool writable = false;
  // What Get and ReadInto may lose when they cast, quantize or decode.
  AllowedLosses allow = {};
};

struct StoredVariant {
  Layout layout;
  int64_t offset = 0;  // The payload's place in its file, or in the shards end to end.
  int64_t size_bytes = 0;
};

// An array whose dtype tfmt lacks, such as complex numbers or strings. Its bytes can be read with
// Archive::GetBytes, and are copied unchanged into files that can hold them.
struct UnknownArray {
  // The type of file whose name for the dtype this is: kSafetensors, kGguf, or kNpy for NumPy.
  FileType origin = FileType::kSafetensors;
  std::string dtype;  // As that type of file spells it: "C64", "TQ1_0", "<U5".
  Dims shape;
  bool column_major = false;
  friend bool operator==(const UnknownArray&, const UnknownArray&) = default;
};

// What a file's index says about a tensor. The inherited members describe its first variant.
struct StoredTensor : StoredVariant {
  enum class Kind { kTensor, kSequences, kSet };

  std::vector<StoredVariant> other_variants = {};
  std::vector<std::string> opaque_keys = {};  // See ArchiveWriter::AddOpaque.
  bool quantized = false;
  Kind kind = Kind::kTensor;
  // If not 0, it is stored in pieces, and loading copies them into `layout`. See AddPiece.
  int64_t pieces = 0;
  int64_t total_bytes = 0;  // Of all its variants, scales, zero points, opaque forms and pieces.
  // For a quantized tensor: the layout of its scales, its groups if it has any, and the size of its
  // scales and zero points.
  std::optional<Layout> scales = {};
  std::optional<Groups> groups = {};
  int64_t parameter_bytes = 0;
  // If set, `layout` describes the array's bytes, and Get refuses it.
  std::optional<UnknownArray> unknown = {};
};

struct LoadedTensor {
  Tensor tensor;
  bool copied = false;  // If false, the tensor is a stored variant as it lies.
};

// The arguments of Slice for one axis.
struct AxisSlice {
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;
};

// An open file, or several that make one. Copies share it, and many threads may read it. Tensors
// that are not copies are read-only by default, and stay valid after the file is replaced or
// deleted.
//
//   absl::StatusOr<Archive> archive = Archive::Open("model.tfmt");
//   absl::StatusOr<Tensor> weights = archive->Get("conv1.weight");
class Archive {
 public:
  // Tells the type of file from its content, and checks the index and every layout against the
  // file's size. It touches no payload unless asked to, and runs no code from the file. The path
  // may be that of a sharded archive, of a model.safetensors.index.json, of the first file of a
  // split GGUF model, or of a model's folder.
  static absl::StatusOr<Archive> Open(const std::string& path, const OpenOptions& options = {});
  // The same for a whole file in memory, which its tensors then share.
  static absl::StatusOr<Archive> FromBytes(const Storage& bytes, const OpenOptions& options = {});

  FileType type() const;
  // Numbers and arrays, which GGUF has, are given as JSON.
  const Metadata& metadata() const;
  // The same pairs with their types, in the order of the file. Each call decodes them.
  absl::StatusOr<TypedMetadata> typed_metadata() const;
  // The same, but it leaves typed texts and arrays in the file, so a tokenizer takes no memory.
  // Their `items` are empty. TypeName, ToString and all writers still see their values.
  TypedMetadata metadata_in_place() const;
  // Sentences for the user about what could not be read as expected, such as a folder whose
  // quantization is unknown.
  const std::vector<std::string>& notes() const;
  // In the order of the file. An npy file's tensor is named after the file.
  const std::vector<std::string>& names() const;
  bool Contains(std::string_view name) const;
  absl::StatusOr<StoredTensor> Describe(std::string_view name) const;

  // The tensor's first variant.
  absl::StatusOr<Tensor> Get(std::string_view name) const;

  // Returns the tensor in the layout `wanted`. If a variant has that layout, nothing is copied.
  // Otherwise the tensor is reordered once, or with Copying::kNever the call fails.
  absl::StatusOr<LoadedTensor> Get(std::string_view name, const Layout& wanted,
                                   Copying copying = Copying::kIfNeeded) const;
  absl::StatusOr<LoadedTensor> Get(std::string_view name, Format wanted,
                                   std::optional<DType> dtype = {},
                                   Copying copying = Copying::kIfNeeded) const;

  // A view of the tensor, sliced along its first axes. Only the chunks of the file that hold its
  // elements are read and checked. Unless the file is mapped, the result is a copy of the slice.
  absl::StatusOr<Tensor> GetSlice(std::string_view name, absl::Span<const AxisSlice> slices) const;

  // Reorders the tensor into `destination`, of any layout and dtype.
  absl::Status ReadInto(std::string_view name, const Tensor& destination) const;

  absl::StatusOr<SequenceBatch> GetSequences(std::string_view name) const;
  // A set and its buffer.
  absl::StatusOr<std::pair<TensorSet, Storage>> GetSet(std::string_view name) const;
  absl::StatusOr<Storage> GetOpaque(std::string_view name, std::string_view key) const;
  // The bytes of the first variant as they lie, or those of an UnknownArray.
  absl::StatusOr<Storage> GetBytes(std::string_view name) const;

  // Prefetch asks the system to start reading a tensor. Release takes its pages out of this
  // process. Tensors in use stay valid: their pages come back when touched.
  absl::Status Prefetch(std::string_view name) const;
  absl::Status Release(std::string_view name) const;

  // Checks all that is stored for a tensor against its checksums, whatever the options say and
  // whatever was checked before.
  absl::Status Verify(std::string_view name) const;

 private:
  friend class ArchiveInternals;
  class [[gnu::visibility("hidden")]] Impl;
  explicit Archive(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

// What to make of a tensor while it is written, a few megabytes at a time.
struct StoreAs {
  // A variant is stored for each of these, and all must have one dtype. By default the tensor keeps
  // its own layout.
  std::vector<Layout> layouts = {};
  // If set, the tensor is quantized with it. Otherwise a quantized tensor stays quantized unless
  // its dtype changes.
  std::optional<Quantization> quantization = {};
};

// Writes a file one tensor at a time. The file at the path stays as it was until Commit succeeds,
// and is then replaced whole. The path's extension gives the type, as for Save. The types other
// than .tfmt hold one variant of each tensor, which waits in a scratch file until Commit.
// For use by one thread at a time.
class ArchiveWriter {
 public:
  // With `shard_size` (64 KiB or more), the tensors go into files of at most that size beside the
  // path, which holds only the index. GGUF files and folders are cut between tensors.
  static absl::StatusOr<ArchiveWriter> Create(const std::string& path,
                                              const Metadata& metadata = {},
                                              std::optional<int64_t> shard_size = {},
                                              const AllowedLosses& allow = {});
  // Starts part `number` of an archive that several processes write. The part is a file beside
  // `path`. All parts of one save must give the same `save_id`, which no earlier save had. See
  // JoinParts.
  static absl::StatusOr<ArchiveWriter> CreatePart(const std::string& path, std::string_view save_id,
                                                  int number);
  ArchiveWriter(ArchiveWriter&&) noexcept;
  ArchiveWriter& operator=(ArchiveWriter&&) noexcept;
  ~ArchiveWriter();

  // Writes the tensor now, with its attributes. Dense permutations and row pitches are kept, other
  // views are compacted, and padding is written as zeros. A tensor with the memory, layout and
  // values of an earlier one is stored once.
  absl::Status Add(std::string_view name, const Tensor& tensor, const StoreAs& as = {});
  absl::Status AddSequences(std::string_view name, const SequenceBatch& batch,
                            const StoreAs& as = {});
  absl::Status AddSet(std::string_view name, const TensorSet& set, const Storage& buffer);

  // Writes the box at `origin` of a tensor of `shape`. When the archive is complete, the pieces
  // must hold each element once. They may differ in format, and cannot be quantized.
  absl::Status AddPiece(std::string_view name, const Tensor& piece, DimSpan origin, DimSpan shape);

  // Stores, beside the tensor `name`, bytes that only another library can read. `key` must say all
  // that their meaning depends on.
  absl::Status AddOpaque(std::string_view name, std::string_view key, const Storage& bytes);

  absl::Status AddUnknown(std::string_view name, const UnknownArray& array, const Storage& bytes);

  // Takes the place of the metadata given to Create. GGUF and .tfmt files keep its types and its
  // order, and the others store it as text.
  absl::Status SetTypedMetadata(TypedMetadata metadata);

  absl::Status Commit();

 private:
  class [[gnu::visibility("hidden")]] Impl;
  explicit ArchiveWriter(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

// Once parts 0 to `count - 1` are committed, replaces the file at `path` with an archive that has
// them as its shards. No payload is copied.
absl::Status JoinParts(const std::string& path, std::string_view save_id, int count,
                       const Metadata& metadata = {});

// Saves atomically. A path that ends in .safetensors, .npy, .npz or .gguf gives that type of file,
// and one that ends in '/' a model's folder. Those are row-major, or have the encodings of their
// type. The extensions of types that tfmt does not write, such as .onnx and .pt, are refused, and
// any other gives a .tfmt archive. Scales, or a dtype that the type lacks, are refused. npy and npz
// have no place for metadata.
absl::Status Save(const std::string& path, const NamedTensors& tensors,
                  const Metadata& metadata = {}, const AllowedLosses& allow = {});

// 32 hex digits that depend on the dtype, shape, quantization and stored numbers, and not on the
// layout. It detects accidents; it is not a cryptographic hash.
absl::StatusOr<std::string> ContentHash(const Tensor& tensor);

// A layout with its format, as a FlatBuffer of schema/layout.fbs.
std::string SerializeLayout(const Layout& layout);
absl::StatusOr<Layout> DeserializeLayout(std::string_view bytes);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_ARCHIVE_H_
