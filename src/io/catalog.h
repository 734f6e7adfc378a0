// What a file of tensors holds, in one form for all types of file.
//
// A reader for one type of file only fills in a catalog, and all loading works from that. Take a
// safetensors file with one f32 tensor "w" of shape (2, 3), whose header takes 72 bytes. Its
// catalog has one source, which is the file, and one payload of 24 bytes at offset 72. The entry
// for "w" has one variant, which is a row-major layout and the number of that payload. A tensor
// that is tied to "w" in a .tfmt file would be a second entry with the same payload.

#ifndef TFMT_IO_CATALOG_H_
#define TFMT_IO_CATALOG_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "io/system/source.h"
#include "tfmt/archive.h"

namespace tfmt {

struct ModelFolder;

// An array of a safetensors file that became part of an encoded tensor.
struct OriginalArray {
  std::string name;
  std::shared_ptr<const Layout> layout;           // Row-major, with the file's dtype and shape.
  std::function<absl::StatusOr<Storage>()> load;  // The file's bytes. It may outlive the archive.
};

// For each encoded tensor that was joined from several arrays, all those arrays, the codes first.
// Writing them in the tensor's place gives the layer exactly as it was read. Some are no planes of
// its format, such as weight_shape, so they cannot be made from the tensor.
using OriginalArrays = std::map<std::string, std::vector<OriginalArray>>;

struct Catalog {
  struct Payload {
    int64_t offset = 0;
    int64_t size = 0;
    size_t source = 0;
    size_t first_checksum = 0;
    // For bytes that cannot be used as they lie; `size` is that of the result.
    std::function<absl::StatusOr<Storage>()> decode = {};
    // If set, it gives some rows of the tensor in far less memory than `decode` takes.
    std::function<absl::StatusOr<Tensor>(int64_t first, int64_t count)> decode_rows = {};
  };

  // Large files have few different layouts, so they are shared.
  struct Array {
    std::shared_ptr<const Layout> layout;
    size_t payload;  // Its place in `payloads`.
  };

  struct Piece {
    Dims origin;
    Array array;
  };

  struct Sequences {
    SequenceOrder order;
    std::vector<int64_t> lengths;
    std::optional<int64_t> beams;
    double padding_value;
  };

  struct Attributes {
    std::vector<Array> parameters = {};  // The scales, then the zero points.
    std::optional<Groups> groups = {};
    std::string axis_names = {};
    std::optional<DType> compute_dtype = {};
    std::vector<std::pair<std::string, size_t>> opaque = {};  // Key and payload.
    std::optional<Sequences> sequences = {};
    std::optional<TensorSet> set = {};
    // If any, the only variant is row-major and its payload is empty.
    std::vector<Piece> pieces = {};
    std::optional<UnknownArray> unknown = {};  // If set, the only variant is its bytes.
  };

  struct Entry {
    const Attributes& attributes() const;
    Attributes& EditAttributes();
    // Of the variants, the parameters, the opaque forms and the pieces.
    std::vector<size_t> AllPayloads() const;
    void ShiftPayloads(size_t count);
    // Takes on the pieces of `other`, which has the same name.
    absl::Status AddPieces(const Entry& other);

    absl::InlinedVector<Array, 1> variants;
    std::shared_ptr<Attributes> optional_attributes = {};
  };

  void Add(std::string name, std::shared_ptr<const Layout> layout, Payload payload,
           const std::optional<UnknownArray>& unknown = {});

  // The ranges of its source that an entry's payload takes. The planes of a layer in a model's
  // folder may have other arrays between them.
  std::vector<std::pair<int64_t, int64_t>> RangesOf(const Entry& entry, size_t payload) const;
  int64_t BytesOf(const Entry& entry, size_t payload) const;

  FileType type = FileType::kTfmt;
  int64_t chunk_bytes = 0;  // 0 if there are no checksums.
  std::vector<std::shared_ptr<const Source>> sources;
  std::vector<Source::File> shards;  // By file name. If any, they make the only source.
  std::vector<Payload> payloads;
  std::vector<uint64_t> checksums;
  std::vector<std::string> names;
  std::vector<Entry> entries;  // One per name.
  Metadata metadata;
  std::shared_ptr<const TypedMetadata> typed_metadata;  // If set, it takes the place of `metadata`.
  std::vector<std::string> notes;
  // If not empty, the arrays are the codes and scales of a quantization that tfmt cannot decode,
  // and this says why. They can be copied, but not changed.
  std::string raw_because;
  // The arrays that belong to the quantization and stay tensors of their own, such as input_scale.
  // Each has the name of its encoded tensor, and is dropped when that is decoded or changes its
  // encoding. One with an empty name, such as k_scale, is dropped when any encoded tensor does so,
  // since the description that explains it is then replaced.
  std::map<std::string, std::string> quantization_arrays;
  std::shared_ptr<const OriginalArrays> original_arrays;  // Null if nothing was joined.
  // For a single safetensors file whose layers were joined: the file as it lies, for plain copies.
  std::shared_ptr<const Catalog> unjoined;
  std::shared_ptr<const ModelFolder> folder;
};

// `parts` are the values, and then one tensor per parameter.
absl::StatusOr<Tensor> WithAttributes(const Catalog::Attributes& attributes,
                                      absl::Span<const Tensor> parts);

// Variant `variant` of `entry`, over `buffers`: one for the values and one per parameter.
absl::StatusOr<Tensor> Assemble(const Catalog::Entry& entry, size_t variant,
                                absl::Span<const Storage> buffers);

// The buffer as a vector of u8.
absl::StatusOr<Tensor> BytesAsTensor(const Storage& bytes);

// A tensor of the layout's dtype and shape, for checks that read no element.
absl::StatusOr<Tensor> Outline(const Layout& layout);

// Checks all that an entry says against itself and the sizes of its payloads.
absl::Status CheckEntry(const Catalog& catalog, const Catalog::Entry& entry);

absl::Status CheckUnknown(const UnknownArray& array);

// Refuses a name or key that is not UTF-8, or is too long.
absl::Status CheckName(std::string_view name);
absl::Status CheckMetadata(const Metadata& metadata);

template <typename... Parts>
absl::Status Damaged(const Parts&... parts) {
  return absl::DataLossError(Cat(parts...));
}

// The error for a file that could run code. `what` says what the file is.
absl::Status PickleIsRefused(std::string_view what);

// Refuses a file that has another size than its header gives.
absl::Status CheckFileSize(uint64_t actual, uint64_t expected);

}  // namespace tfmt

#endif  // TFMT_IO_CATALOG_H_
