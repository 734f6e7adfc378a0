#include <unordered_map>

#include "archive_generated.h"
#include "base/arithmetic.h"
#include "io/file_limits.h"
#include "io/tfmt/index_codec.h"
#include "io/tfmt/layout_codec.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

using flatbuffers::Offset;

// Each table is made in a statement of its own: the order of a call's arguments is the compiler's
// choice, and would show in the bytes.
class IndexEncoder {
 public:
  // The typed metadata has `pair_bytes`. The buffer starts with room for them, since growing would
  // copy them.
  IndexEncoder(const Catalog& catalog, size_t pair_bytes)
      : catalog_(catalog), pair_bytes_(pair_bytes), builder_(pair_bytes + pair_bytes / 8 + 1024) {}

  absl::StatusOr<Storage> Encode() && {
    int64_t text_bytes = 0;
    for (const auto& [key, value] : catalog_.metadata)
      text_bytes += std::ssize(key) + std::ssize(value);
    TFMT_RETURN_IF_ERROR(CheckLimit(text_bytes, kMaxIndexBytes / 2, "bytes of metadata"));
    const auto metadata = EncodePairs(builder_, catalog_.metadata);
    for (const Catalog::Payload& payload : catalog_.payloads) {
      const auto checksums =
          builder_.CreateVector(catalog_.checksums.data() + payload.first_checksum,
                                CeilDiv(payload.size, catalog_.chunk_bytes));
      payloads_.push_back(fbs::CreatePayload(builder_, payload.offset, payload.size, checksums));
    }
    std::vector<Offset<fbs::Tensor>> entries;
    for (size_t i = 0; i < catalog_.entries.size(); ++i) {
      entries.push_back(EncodeEntry(catalog_.names[i], catalog_.entries[i]));
      TFMT_RETURN_IF_ERROR(CheckLimit(builder_.GetSize(), kMaxIndexBytes, "bytes of index"));
    }
    TFMT_RETURN_IF_ERROR(CheckLimit(encodings_.size(), kMaxEncodings, "encodings"));
    const auto tensors = builder_.CreateVector(entries);
    const auto shards = Vector(catalog_.shards, [&](const Source::File& shard) {
      return fbs::CreateShard(builder_, builder_.CreateString(shard.path), shard.size);
    });
    TFMT_ASSIGN_OR_RETURN(const auto typed, EncodeTypedMetadata());
    builder_.Finish(
        fbs::CreateIndex(builder_, catalog_.chunk_bytes, tensors, metadata, shards, typed));
    TFMT_RETURN_IF_ERROR(CheckLimit(builder_.GetSize(), kMaxIndexBytes, "bytes of index"));
    const auto buffer = std::make_shared<flatbuffers::DetachedBuffer>(builder_.Release());
    Storage index = Storage::BorrowReadOnly(buffer->data(), static_cast<int64_t>(buffer->size()));
    index.owner = buffer;
    return index;
  }

 private:
  template <typename Items, typename Encode>
  auto Vector(const Items& items, Encode encode)
      -> Offset<flatbuffers::Vector<decltype(encode(items[0]))>> {
    std::vector<decltype(encode(items[0]))> tables;
    for (const auto& item : items) tables.push_back(encode(item));
    return builder_.CreateVector(tables);
  }

  absl::StatusOr<Offset<fbs::TypedMetadata>> EncodeTypedMetadata() {
    if (!catalog_.typed_metadata) return Offset<fbs::TypedMetadata>();
    const TypedMetadata& metadata = *catalog_.typed_metadata;
    uint8_t* next = nullptr;
    const auto pairs = builder_.CreateUninitializedVector(pair_bytes_, &next);
    TFMT_RETURN_IF_ERROR(WriteTypedPairs(metadata, [&](std::string_view bytes) {
      std::memcpy(std::exchange(next, next + bytes.size()), bytes.data(), bytes.size());
    }));
    return fbs::CreateTypedMetadata(builder_, metadata.gguf_version, metadata.pairs.size(), pairs,
                                    metadata.gguf_unpadded);
  }

  Offset<fbs::Array> EncodeArray(const Catalog::Array& array) {
    Offset<fbs::Layout>& layout = layouts_[array.layout.get()];
    if (layout.IsNull()) layout = EncodeLayout(builder_, *array.layout, encodings_);
    return fbs::CreateArray(builder_, layout, payloads_[array.payload]);
  }

  Offset<fbs::Quantization> EncodeQuantization(const Catalog::Attributes& attributes) {
    const std::vector<Catalog::Array>& parameters = attributes.parameters;
    if (parameters.empty()) return 0;
    const auto scales = EncodeArray(parameters[0]);
    const auto zero_points = parameters.size() > 1 ? EncodeArray(parameters[1]) : 0;
    const Groups groups = attributes.groups.value_or(Groups{-1});
    return fbs::CreateQuantization(builder_, scales, zero_points, groups.axis, groups.size,
                                   groups.window.origin, groups.window.step);
  }

  Offset<fbs::Sequences> EncodeSequences(const Catalog::Sequences& sequences) {
    const auto lengths = builder_.CreateVector(sequences.lengths);
    return fbs::CreateSequences(builder_, static_cast<uint8_t>(sequences.order), lengths,
                                sequences.beams.value_or(0), sequences.padding_value);
  }

  Offset<fbs::TensorSet> EncodeSet(const TensorSet& set) {
    const auto members = Vector(set.layouts(), [&](const std::optional<Layout>& layout) {
      return fbs::CreateMember(builder_, layout ? EncodeLayout(builder_, *layout, encodings_) : 0);
    });
    const auto grid = builder_.CreateVector(set.grid().data(), set.grid().size());
    return fbs::CreateTensorSet(builder_, grid, set.alignment(), members);
  }

  Offset<fbs::UnknownArray> EncodeUnknown(const UnknownArray& array) {
    const auto dtype = builder_.CreateString(array.dtype);
    const auto shape = builder_.CreateVector(array.shape.data(), array.shape.size());
    const bool gguf = array.origin == FileType::kGguf;
    return fbs::CreateUnknownArray(builder_, !gguf && array.origin != FileType::kSafetensors, dtype,
                                   shape, array.column_major, gguf);
  }

  Offset<fbs::Tensor> EncodeEntry(const std::string& name, const Catalog::Entry& entry) {
    const Catalog::Attributes& more = entry.attributes();
    const auto variants =
        Vector(entry.variants, [&](const Catalog::Array& array) { return EncodeArray(array); });
    const auto quantization = EncodeQuantization(more);
    const auto encode_opaque = [&](const std::pair<std::string, size_t>& form) {
      return fbs::CreateOpaque(builder_, builder_.CreateString(form.first), payloads_[form.second]);
    };
    const auto opaque = more.opaque.empty() ? 0 : Vector(more.opaque, encode_opaque);
    const auto axis_names = more.axis_names.empty() ? 0 : builder_.CreateString(more.axis_names);
    const auto sequences = more.sequences ? EncodeSequences(*more.sequences) : 0;
    const auto set = more.set ? EncodeSet(*more.set) : 0;
    const auto encode_piece = [&](const Catalog::Piece& piece) {
      const auto array = EncodeArray(piece.array);
      return fbs::CreatePiece(
          builder_, builder_.CreateVector(piece.origin.data(), piece.origin.size()), array);
    };
    const auto pieces = more.pieces.empty() ? 0 : Vector(more.pieces, encode_piece);
    const auto unknown = more.unknown ? EncodeUnknown(*more.unknown) : 0;
    const int16_t compute_dtype =
        more.compute_dtype ? static_cast<int16_t>(*more.compute_dtype) : -1;
    return fbs::CreateTensor(builder_, builder_.CreateString(name), variants, axis_names,
                             compute_dtype, quantization, opaque, sequences, set, pieces, unknown);
  }

  const Catalog& catalog_;
  size_t pair_bytes_;
  flatbuffers::FlatBufferBuilder builder_;
  WrittenEncodings encodings_;
  std::vector<Offset<fbs::Payload>> payloads_;
  std::unordered_map<const Layout*, Offset<fbs::Layout>> layouts_;
};

}  // namespace

absl::StatusOr<Storage> EncodeIndex(const Catalog& catalog) {
  size_t pair_bytes = 0;
  if (catalog.typed_metadata != nullptr) {
    TFMT_ASSIGN_OR_RETURN(const std::string checked, EncodeTypedPairs(*catalog.typed_metadata));
    pair_bytes = checked.size();
  }
  return IndexEncoder(catalog, pair_bytes).Encode();
}

}  // namespace tfmt
