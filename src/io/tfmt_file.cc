#include "io/tfmt_file.h"

#include <xxhash.h>

#include <bit>
#include <cstddef>
#include <cstring>

#include "archive_generated.h"
#include "core/arithmetic.h"
#include "core/map_checks.h"
#include "core/status.h"
#include "io/layout_codec.h"

namespace tfmt {
namespace {

static_assert(std::endian::native == std::endian::little, "payloads are used as they lie");

constexpr uint32_t kVersion = 1;
// Half of what a FlatBuffer may take, so that one more tensor never passes that.
constexpr int64_t kMaxIndexBytes = int64_t{1} << 30;

struct Header {
  char magic[8];
  uint32_t version;
  uint32_t required_features;  // None are defined.
  uint64_t index_offset;
  uint64_t index_size;
  uint64_t index_checksum;
  uint64_t reserved[2];
  uint64_t checksum;  // Of the bytes before it.
};
static_assert(sizeof(Header) == kHeaderBytes);

template <typename... Parts>
absl::Status Damaged(const Parts&... parts) {
  return absl::DataLossError(Cat(parts...));
}

absl::StatusOr<Header> ReadHeader(const Storage& file) {
  if (file.size_bytes < kHeaderBytes) return Damaged("the file is cut off inside its header");
  Header header;
  std::memcpy(&header, file.data, sizeof header);
  if (header.checksum != Checksum(&header, offsetof(Header, checksum))) {
    return Damaged("the header is damaged: its checksum does not match");
  }
  if (header.version != kVersion || header.required_features != 0) {
    return absl::UnimplementedError(Cat("the file has format version ", header.version,
                                        " and required features ", header.required_features,
                                        ", and this tfmt reads version ", kVersion,
                                        " with none; use a newer tfmt"));
  }
  const auto size = static_cast<uint64_t>(file.size_bytes);
  if (header.index_size > kMaxIndexBytes || header.index_offset > kMaxElements ||
      header.index_offset < kHeaderBytes || header.index_offset % kPayloadAlignment != 0) {
    return Damaged("the header gives an impossible place for the index");
  }
  const uint64_t end = header.index_offset + header.index_size;
  if (end != size) {
    return Damaged("the file ", end > size ? "is cut off" : "has bytes after its end", ": it has ",
                   size, " bytes, and its header says ", end);
  }
  return header;
}

class IndexReader {
 public:
  explicit IndexReader(uint64_t payloads_end) : payloads_end_(payloads_end) {}

  absl::StatusOr<Catalog> Read(const fbs::Index& index) && {
    if (index.chunk_bytes() == 0 || index.chunk_bytes() > kMaxElements) {
      return Damaged("the index gives chunks of ", index.chunk_bytes(), " bytes");
    }
    catalog_.chunk_bytes = static_cast<int64_t>(index.chunk_bytes());
    catalog_.metadata = DecodePairs(index.metadata());
    for (const fbs::Tensor* tensor : *index.tensors()) {
      const std::string& name = catalog_.names.emplace_back(tensor->name()->str());
      absl::StatusOr<Catalog::Entry> entry = ReadEntry(*tensor);
      if (!entry.ok()) return Within(Cat("tensor ", Quoted(name)), entry.status());
      catalog_.entries.push_back(*std::move(entry));
    }
    return std::move(catalog_);
  }

 private:
  absl::StatusOr<size_t> ReadPayload(const fbs::Payload& table) {
    const auto [known, is_new] = payloads_.try_emplace(&table, catalog_.payloads.size());
    if (!is_new) return known->second;
    if (table.offset() < kHeaderBytes || table.offset() % kPayloadAlignment != 0 ||
        table.offset() > payloads_end_ || table.size() > payloads_end_ - table.offset()) {
      return Damaged("its payload lies outside the file's data");
    }
    Catalog::Payload payload = {static_cast<int64_t>(table.offset()),
                                static_cast<int64_t>(table.size())};
    if (table.checksums()->size() != CeilDiv(payload.size, catalog_.chunk_bytes)) {
      return Damaged("it has ", table.checksums()->size(), " checksums for ", payload.size,
                     " bytes");
    }
    for (size_t i = 0; i < table.checksums()->size(); ++i) {
      payload.checksums.push_back(ElementOf<uint64_t>(*table.checksums(), i));
    }
    catalog_.payloads.push_back(std::move(payload));
    return known->second;
  }

  absl::Status ReadArray(const fbs::Array& table, Catalog::Entry& entry) {
    TFMT_ASSIGN_OR_RETURN(Layout layout, DecodeLayout(*table.layout()));
    TFMT_ASSIGN_OR_RETURN(const size_t payload, ReadPayload(*table.payload()));
    // Strides of 0 would let a small file pose as a huge tensor.
    if (CeilBytes(layout.element_count(), BitWidth(layout.dtype())) >
        catalog_.payloads[payload].size) {
      return Damaged(layout.ToString(), " has more elements than its payload");
    }
    entry.arrays.push_back({std::move(layout), payload});
    return absl::OkStatus();
  }

  absl::StatusOr<Catalog::Entry> ReadEntry(const fbs::Tensor& table) {
    Catalog::Entry entry;
    TFMT_RETURN_IF_ERROR(ReadArray(*table.values(), entry));
    if (table.axis_names() != nullptr) entry.axis_names = table.axis_names()->str();
    if (table.compute_dtype() >= 0) {
      entry.compute_dtype = static_cast<DType>(std::min<int>(table.compute_dtype(), UINT8_MAX));
      TFMT_RETURN_IF_ERROR(CheckDType(*entry.compute_dtype));
    }
    if (const fbs::Quantization* q = table.quantization()) {
      TFMT_RETURN_IF_ERROR(ReadArray(*q->scales(), entry));
      if (q->zero_points() != nullptr) TFMT_RETURN_IF_ERROR(ReadArray(*q->zero_points(), entry));
      if (q->group_axis() >= 0) {
        entry.groups = {q->group_axis(), q->group_size(), {q->group_origin(), q->group_step()}};
      }
    }
    if (table.opaque() == nullptr) return entry;
    for (const fbs::Opaque* opaque : *table.opaque()) {
      TFMT_ASSIGN_OR_RETURN(const size_t payload, ReadPayload(*opaque->payload()));
      entry.opaque.emplace_back(opaque->key()->str(), payload);
    }
    return entry;
  }

  uint64_t payloads_end_;
  Catalog catalog_;
  std::map<const fbs::Payload*, size_t> payloads_;
};

flatbuffers::Offset<fbs::Tensor> EncodeEntry(
    flatbuffers::FlatBufferBuilder& builder, const std::string& name, const Catalog::Entry& entry,
    const std::vector<flatbuffers::Offset<fbs::Payload>>& payloads) {
  flatbuffers::Offset<fbs::Array> arrays[3];
  for (size_t i = 0; i < entry.arrays.size(); ++i) {
    const auto layout = EncodeLayout(builder, entry.arrays[i].layout);
    arrays[i] = fbs::CreateArray(builder, layout, payloads[entry.arrays[i].payload]);
  }
  flatbuffers::Offset<fbs::Quantization> quantization;
  if (entry.arrays.size() > 1) {
    const Groups groups = entry.groups.value_or(Groups{-1});
    quantization = fbs::CreateQuantization(builder, arrays[1], arrays[2], groups.axis, groups.size,
                                           groups.window.origin, groups.window.step);
  }
  std::vector<flatbuffers::Offset<fbs::Opaque>> opaque;
  opaque.reserve(entry.opaque.size());
  for (const auto& [key, payload] : entry.opaque) {
    opaque.push_back(fbs::CreateOpaque(builder, builder.CreateString(key), payloads[payload]));
  }
  const auto opaque_at = opaque.empty() ? 0 : builder.CreateVector(opaque);
  const auto axis_names = entry.axis_names.empty() ? 0 : builder.CreateString(entry.axis_names);
  const auto compute_dtype =
      entry.compute_dtype ? static_cast<int16_t>(*entry.compute_dtype) : int16_t{-1};
  return fbs::CreateTensor(builder, builder.CreateString(name), arrays[0], axis_names,
                           compute_dtype, quantization, opaque_at);
}

}  // namespace

uint64_t Checksum(const void* data, int64_t bytes) { return XXH3_64bits(data, bytes); }

absl::StatusOr<std::string> EncodeIndex(const Catalog& catalog) {
  const auto too_large = [] {
    return absl::ResourceExhaustedError("the index would be past its limit of 1 GiB");
  };
  int64_t text_bytes = 0;
  for (const auto& [key, value] : catalog.metadata)
    text_bytes += std::ssize(key) + std::ssize(value);
  for (const std::string& name : catalog.names) text_bytes += std::ssize(name);
  if (text_bytes > kMaxIndexBytes / 2) return too_large();
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<fbs::Payload>> payloads;
  payloads.reserve(catalog.payloads.size());
  for (const Catalog::Payload& payload : catalog.payloads) {
    const auto checksums = builder.CreateVector(payload.checksums);
    payloads.push_back(fbs::CreatePayload(builder, payload.offset, payload.size, checksums));
  }
  std::vector<flatbuffers::Offset<fbs::Tensor>> tensors;
  for (size_t i = 0; i < catalog.entries.size() && builder.GetSize() <= kMaxIndexBytes; ++i) {
    tensors.push_back(EncodeEntry(builder, catalog.names[i], catalog.entries[i], payloads));
  }
  const auto tensors_at = builder.CreateVector(tensors);
  const auto metadata = EncodePairs(builder, catalog.metadata);
  builder.Finish(fbs::CreateIndex(builder, catalog.chunk_bytes, tensors_at, metadata));
  if (builder.GetSize() > kMaxIndexBytes) return too_large();
  return std::string(reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize());
}

std::string EncodeHeader(int64_t index_offset, std::string_view index) {
  Header header = {};
  kTfmtMagic.copy(header.magic, sizeof header.magic);
  header.version = kVersion;
  header.index_offset = index_offset;
  header.index_size = index.size();
  header.index_checksum = Checksum(index.data(), std::ssize(index));
  header.checksum = Checksum(&header, offsetof(Header, checksum));
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

absl::StatusOr<Catalog> ReadTfmtCatalog(const Storage& file) {
  TFMT_ASSIGN_OR_RETURN(const Header header, ReadHeader(file));
  const std::byte* bytes = file.data + header.index_offset;
  if (header.index_checksum != Checksum(bytes, static_cast<int64_t>(header.index_size))) {
    return Damaged("the index is damaged: its checksum does not match");
  }
  const auto* index = VerifiedRoot<fbs::Index>(bytes, header.index_size);
  if (index == nullptr) return Damaged("the index is not a valid FlatBuffer");
  return IndexReader(header.index_offset).Read(*index);
}

}  // namespace tfmt
