#include <cassert>
#include <unordered_map>

#include "archive_generated.h"
#include "base/arithmetic.h"
#include "io/file_limits.h"
#include "io/tfmt/index_codec.h"
#include "io/tfmt/layout_codec.h"
#include "io/tfmt/tfmt_file.h"
#include "io/typed_metadata.h"
#include "layout/map_checks.h"

namespace tfmt {
namespace {

class IndexDecoder {
 public:
  explicit IndexDecoder(int64_t index_bytes) : budget_(index_bytes) {}

  absl::StatusOr<Catalog> Decode(const fbs::Index& index, std::optional<uint64_t> payloads_end) && {
    if (index.chunk_bytes() == 0 || index.chunk_bytes() > kMaxElements) {
      return Damaged("the index gives chunks of ", index.chunk_bytes(), " bytes");
    }
    catalog_.chunk_bytes = static_cast<int64_t>(index.chunk_bytes());
    payloads_end_ = payloads_end.value_or(0);
    if (!payloads_end && index.shards() != nullptr) TFMT_RETURN_IF_ERROR(ReadShards(index));
    if (index.metadata() != nullptr) {
      for (const fbs::KeyValue* pair : *index.metadata()) {
        TFMT_RETURN_IF_ERROR(Spend(pair->key()->size() + pair->value()->size()));
      }
      catalog_.metadata = DecodePairs(index.metadata());
      if (catalog_.metadata.size() != index.metadata()->size())
        return Damaged("a key of the metadata comes twice");
      TFMT_RETURN_IF_ERROR(CheckMetadata(catalog_.metadata));
    }
    TFMT_RETURN_IF_ERROR(CheckLimit(index.tensors()->size(), kMaxTensors, "tensors"));
    for (const fbs::Tensor* tensor : *index.tensors()) {
      TFMT_ASSIGN_OR_RETURN(catalog_.names.emplace_back(), ReadName(*tensor->name()));
      const absl::Status status = ReadEntry(*tensor, catalog_.entries.emplace_back());
      if (!status.ok()) return Within(Cat("tensor ", Quoted(catalog_.names.back())), status);
    }
    return std::move(catalog_);
  }

 private:
  // An index could name one long string or list many times, to take far more memory than it has.
  absl::Status Spend(uint64_t bytes) {
    budget_ -= static_cast<int64_t>(bytes);
    return budget_ >= 0
               ? absl::OkStatus()
               : Damaged("the index refers to more data than an index of its size can hold");
  }

  absl::StatusOr<std::string> ReadName(const flatbuffers::String& name) {
    TFMT_RETURN_IF_ERROR(CheckName({name.c_str(), name.size()}));
    TFMT_RETURN_IF_ERROR(Spend(name.size() + 4));
    return name.str();
  }

  template <typename T, typename Numbers>
  absl::Status ReadNumbers(const flatbuffers::Vector<T>& list, Numbers& numbers) {
    TFMT_RETURN_IF_ERROR(Spend(list.size() * sizeof(T)));
    for (size_t i = 0; i < list.size(); ++i) numbers.push_back(ElementOf<T>(list, i));
    return absl::OkStatus();
  }

  absl::Status ReadShards(const fbs::Index& index) {
    TFMT_RETURN_IF_ERROR(CheckLimit(index.shards()->size(), kMaxShards, "shards"));
    for (const fbs::Shard* shard : *index.shards()) {
      TFMT_ASSIGN_OR_RETURN(std::string name, ReadName(*shard->name()));
      if (name.find('/') != std::string::npos || !name.ends_with(kShardExtension) ||
          payloads_end_ % kShardGranule != 0 || shard->size() > kMaxElements - payloads_end_) {
        return Damaged("the shard ", Quoted(name), " has an impossible name or place");
      }
      payloads_end_ += shard->size();
      catalog_.shards.push_back({std::move(name), static_cast<int64_t>(shard->size())});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> ReadPayload(const fbs::Payload& table) {
    const auto [known, is_new] = payloads_.try_emplace(&table, catalog_.payloads.size());
    if (!is_new) return known->second;
    if (table.offset() % kPayloadAlignment != 0 || table.offset() > payloads_end_ ||
        table.size() > payloads_end_ - table.offset()) {
      return Damaged("its payload lies outside the file's data");
    }
    const auto size = static_cast<int64_t>(table.size());
    if (table.checksums()->size() != CeilDiv(size, catalog_.chunk_bytes)) {
      return Damaged("it has ", table.checksums()->size(), " checksums for ", size, " bytes");
    }
    catalog_.payloads.push_back(
        {static_cast<int64_t>(table.offset()), size, 0, catalog_.checksums.size()});
    TFMT_RETURN_IF_ERROR(ReadNumbers(*table.checksums(), catalog_.checksums));
    return known->second;
  }

  absl::StatusOr<Catalog::Array> ReadArray(const fbs::Array& table) {
    TFMT_RETURN_IF_ERROR(Spend(8));
    std::shared_ptr<const Layout>& layout = layouts_[table.layout()];
    if (layout == nullptr) {
      TFMT_ASSIGN_OR_RETURN(Layout decoded, ReadLayout(*table.layout()));
      layout = std::make_shared<Layout>(std::move(decoded));
    }
    TFMT_ASSIGN_OR_RETURN(const size_t payload, ReadPayload(*table.payload()));
    return Catalog::Array{layout, payload};
  }

  absl::StatusOr<Layout> ReadLayout(const fbs::Layout& table) {
    TFMT_RETURN_IF_ERROR(Spend(16 + table.digits()->size() * sizeof(fbs::Digit)));
    return DecodeLayout(table, encodings_);
  }

  absl::Status ReadQuantization(const fbs::Quantization& table, Catalog::Attributes& more) {
    for (const fbs::Array* array : {table.scales(), table.zero_points()}) {
      if (array == nullptr) continue;
      TFMT_ASSIGN_OR_RETURN(more.parameters.emplace_back(), ReadArray(*array));
    }
    if (table.group_axis() >= 0) {
      more.groups = {
          table.group_axis(), table.group_size(), {table.group_origin(), table.group_step()}};
    }
    return absl::OkStatus();
  }

  absl::Status ReadSequences(const fbs::Sequences& table, Catalog::Attributes& more) {
    if (table.order() > static_cast<int>(SequenceOrder::kPacked)) {
      return Damaged("its sequences are in the unknown order ", int{table.order()});
    }
    more.sequences = {static_cast<SequenceOrder>(table.order()), {}, {}, table.padding_value()};
    if (table.beams() != 0) more.sequences->beams = table.beams();
    return ReadNumbers(*table.lengths(), more.sequences->lengths);
  }

  absl::Status ReadSet(const fbs::TensorSet& table, Catalog::Attributes& more) {
    Dims grid;
    TFMT_RETURN_IF_ERROR(ReadNumbers(*table.grid(), grid));
    TFMT_RETURN_IF_ERROR(
        CheckLimit(members_ += table.members()->size(), kMaxSetMembers, "members of sets"));
    std::vector<std::optional<Layout>> layouts;
    for (const fbs::Member* member : *table.members()) {
      layouts.emplace_back();
      if (member->layout() == nullptr) continue;
      TFMT_ASSIGN_OR_RETURN(layouts.back(), ReadLayout(*member->layout()));
    }
    TFMT_ASSIGN_OR_RETURN(more.set, TensorSet::Create(grid, std::move(layouts), table.alignment()));
    return absl::OkStatus();
  }

  absl::Status ReadPieces(const fbs::Tensor& table, Catalog::Attributes& more) {
    TFMT_RETURN_IF_ERROR(CheckLimit(table.pieces()->size(), kMaxPieces, "pieces"));
    for (const fbs::Piece* stored : *table.pieces()) {
      Catalog::Piece& piece = more.pieces.emplace_back();
      TFMT_RETURN_IF_ERROR(ReadNumbers(*stored->origin(), piece.origin));
      TFMT_ASSIGN_OR_RETURN(piece.array, ReadArray(*stored->array()));
    }
    return absl::OkStatus();
  }

  absl::Status ReadUnknown(const fbs::UnknownArray& table, Catalog::Attributes& more) {
    more.unknown = {table.gguf()    ? FileType::kGguf
                    : table.numpy() ? FileType::kNpy
                                    : FileType::kSafetensors,
                    {},
                    {},
                    table.column_major()};
    TFMT_ASSIGN_OR_RETURN(more.unknown->dtype, ReadName(*table.dtype()));
    return ReadNumbers(*table.shape(), more.unknown->shape);
  }

  absl::Status ReadEntry(const fbs::Tensor& table, Catalog::Entry& entry) {
    TFMT_RETURN_IF_ERROR(CheckLimit(table.variants()->size(), kMaxVariants, "variants"));
    for (const fbs::Array* array : *table.variants()) {
      TFMT_ASSIGN_OR_RETURN(entry.variants.emplace_back(), ReadArray(*array));
    }
    if (table.axis_names() != nullptr) {
      TFMT_ASSIGN_OR_RETURN(entry.EditAttributes().axis_names, ReadName(*table.axis_names()));
    }
    if (table.compute_dtype() >= 0) {
      const auto dtype = static_cast<DType>(std::min<int>(table.compute_dtype(), UINT8_MAX));
      TFMT_RETURN_IF_ERROR(CheckDType(dtype));
      entry.EditAttributes().compute_dtype = dtype;
    }
    if (table.quantization() != nullptr) {
      TFMT_RETURN_IF_ERROR(ReadQuantization(*table.quantization(), entry.EditAttributes()));
    }
    if (table.sequences() != nullptr) {
      TFMT_RETURN_IF_ERROR(ReadSequences(*table.sequences(), entry.EditAttributes()));
    }
    if (table.set() != nullptr) TFMT_RETURN_IF_ERROR(ReadSet(*table.set(), entry.EditAttributes()));
    if (table.pieces() != nullptr) TFMT_RETURN_IF_ERROR(ReadPieces(table, entry.EditAttributes()));
    if (table.unknown() != nullptr) {
      TFMT_RETURN_IF_ERROR(ReadUnknown(*table.unknown(), entry.EditAttributes()));
    }
    if (table.opaque() == nullptr) return absl::OkStatus();
    TFMT_RETURN_IF_ERROR(CheckLimit(table.opaque()->size(), kMaxVariants, "opaque forms"));
    for (const fbs::Opaque* opaque : *table.opaque()) {
      auto& form = entry.EditAttributes().opaque.emplace_back();
      TFMT_ASSIGN_OR_RETURN(form.first, ReadName(*opaque->key()));
      TFMT_ASSIGN_OR_RETURN(form.second, ReadPayload(*opaque->payload()));
    }
    return absl::OkStatus();
  }

  int64_t budget_;
  uint64_t payloads_end_ = 0;
  uint64_t members_ = 0;
  Catalog catalog_;
  ReadEncodings encodings_;
  std::unordered_map<const fbs::Payload*, size_t> payloads_;
  std::unordered_map<const fbs::Layout*, std::shared_ptr<const Layout>> layouts_;
};

// `index` is the buffer that holds `table`.
absl::StatusOr<std::shared_ptr<const TypedMetadata>> ReadTypedMetadata(
    const fbs::TypedMetadata& table, const Storage& index) {
  TFMT_RETURN_IF_ERROR(CheckGgufVersion(table.gguf_version()));
  Storage pairs = Storage::BorrowReadOnly(table.pairs()->data(), table.pairs()->size());
  pairs.owner = index.owner;
  const std::shared_ptr<const Source> source = Source::InMemory(pairs);
  ByteReader reader(*source, kMaxGgufHeaderBytes);
  auto metadata = std::make_shared<TypedMetadata>(SkimPairs(reader, table.count()));
  TFMT_RETURN_IF_ERROR(reader.status());
  metadata->gguf_version = table.gguf_version();
  metadata->gguf_unpadded = table.gguf_unpadded();
  return metadata;
}

}  // namespace

absl::StatusOr<Catalog> DecodeIndex(const Storage& bytes, std::optional<uint64_t> payloads_end) {
  assert(reinterpret_cast<uintptr_t>(bytes.data) % 8 == 0);
  const auto* index = VerifiedRoot<fbs::Index>(bytes.data, bytes.size_bytes);
  if (index == nullptr) return Damaged("the index is not a valid FlatBuffer");
  TFMT_ASSIGN_OR_RETURN(Catalog catalog,
                        IndexDecoder(bytes.size_bytes).Decode(*index, payloads_end));
  if (index->typed_metadata() != nullptr) {
    TFMT_ASSIGN_OR_RETURN(catalog.typed_metadata,
                          ReadTypedMetadata(*index->typed_metadata(), bytes));
  }
  return catalog;
}

}  // namespace tfmt
