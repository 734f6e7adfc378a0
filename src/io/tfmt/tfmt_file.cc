#include "io/tfmt/tfmt_file.h"

#include <bit>
#include <cstddef>
#include <cstring>

#include "absl/strings/str_format.h"
#include "base/arithmetic.h"
#include "encoding/encoding.h"
#include "io/file_limits.h"
#include "io/system/checksum.h"
#include "io/tfmt/index_codec.h"

namespace tfmt {
namespace {

static_assert(std::endian::native == std::endian::little, "payloads are used as they lie");

constexpr uint32_t kVersion = 1;
constexpr uint32_t kShardsFeature = 1;
constexpr uint32_t kEncodingsFeature = 2;
constexpr uint32_t kGgufFeature = 4;  // Typed metadata, or a tensor of a type that only GGUF names.
constexpr uint32_t kXorTermsFeature = 8;
constexpr uint32_t kExtendedEncodingsFeature = 16;
constexpr uint32_t kKnownFeatures = kShardsFeature | kEncodingsFeature | kGgufFeature |
                                    kXorTermsFeature | kExtendedEncodingsFeature;

struct Header {
  char magic[8];
  uint32_t version;
  uint32_t required_features;
  uint64_t index_offset;
  uint64_t index_size;
  uint64_t index_checksum;
  uint64_t reserved[2];
  uint64_t checksum;  // Of the bytes before it.
};
static_assert(sizeof(Header) == kHeaderBytes);

absl::StatusOr<Header> ReadHeader(const Source& file) {
  if (file.size() < kHeaderBytes) return Damaged("the file is cut off inside its header");
  TFMT_ASSIGN_OR_RETURN(const Storage bytes, file.Read(0, kHeaderBytes));
  Header header;
  std::memcpy(&header, bytes.data, sizeof header);
  const bool whole = header.checksum == Checksum(&header, offsetof(Header, checksum));
  if (header.version > kVersion) {
    return absl::UnimplementedError(Cat("the file has format version ", header.version,
                                        ", which needs a newer tfmt than this one (version ",
                                        kVersion, ")", whole ? "" : ", or its header is damaged"));
  }
  if (const uint32_t unknown = header.required_features & ~kKnownFeatures) {
    return absl::UnimplementedError(Cat("the file requires feature ", std::countr_zero(unknown),
                                        ", which needs a newer tfmt",
                                        whole ? "" : ", or its header is damaged"));
  }
  if (!whole || header.version == 0)
    return Damaged("the header is damaged: its checksum does not match");
  TFMT_RETURN_IF_ERROR(CheckLimit(header.index_size, kMaxIndexBytes, "bytes of index"));
  if (header.index_offset > kMaxElements || header.index_offset < kHeaderBytes ||
      header.index_offset % kPayloadAlignment != 0) {
    return Damaged("the header gives an impossible place for the index");
  }
  TFMT_RETURN_IF_ERROR(CheckFileSize(file.size(), header.index_offset + header.index_size));
  return header;
}

absl::StatusOr<Catalog> ReadIndex(const Source& file, const Header& header) {
  TFMT_ASSIGN_OR_RETURN(Storage index, file.Read(header.index_offset, header.index_size));
  if (header.index_checksum != Checksum(index.data, index.size_bytes)) {
    return Damaged("the index is damaged: its checksum does not match");
  }
  if (reinterpret_cast<uintptr_t>(index.data) % alignof(uint64_t) != 0) {
    TFMT_ASSIGN_OR_RETURN(const Storage aligned, Storage::Allocate(index.size_bytes));
    std::memcpy(aligned.data, index.data, index.size_bytes);
    index = aligned;
  }
  const bool sharded = (header.required_features & kShardsFeature) != 0;
  return DecodeIndex(index, sharded ? std::nullopt : std::optional(header.index_offset));
}

uint32_t RequiredFeatures(const Catalog& catalog) {
  uint32_t features = catalog.shards.empty() ? 0 : kShardsFeature;
  if (catalog.typed_metadata != nullptr) features |= kGgufFeature;
  const auto add = [&](const Layout& layout) {
    if (layout.is_encoded()) features |= kEncodingsFeature;
    if (layout.is_encoded() && IsExtended(*EncodingOf(layout.format())))
      features |= kExtendedEncodingsFeature;
    if (!layout.map().xor_terms().empty()) features |= kXorTermsFeature;
  };
  for (const Catalog::Entry& entry : catalog.entries) {
    const Catalog::Attributes& more = entry.attributes();
    if (more.unknown && more.unknown->origin == FileType::kGguf) features |= kGgufFeature;
    for (const Catalog::Array& variant : entry.variants) add(*variant.layout);
    for (const Catalog::Array& parameters : more.parameters) add(*parameters.layout);
    for (const Catalog::Piece& piece : more.pieces) add(*piece.array.layout);
    if (!more.set) continue;
    for (const auto& member : more.set->layouts()) {
      if (member) add(*member);
    }
  }
  return features;
}

std::string EncodeHeader(int64_t index_offset, std::string_view index, uint32_t features) {
  Header header = {};
  kTfmtMagic.copy(header.magic, sizeof header.magic);
  header.version = kVersion;
  header.required_features = features;
  header.index_offset = index_offset;
  header.index_size = index.size();
  header.index_checksum = Checksum(index.data(), std::ssize(index));
  header.checksum = Checksum(&header, offsetof(Header, checksum));
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

}  // namespace

absl::Status CommitArchive(AtomicFile& file, Catalog& catalog, int64_t granule) {
  catalog.shards.clear();
  for (const auto& shard : file.shards())
    catalog.shards.push_back({shard->file_name(), shard->size()});
  TFMT_ASSIGN_OR_RETURN(const Storage encoded, EncodeIndex(catalog));
  std::string_view index = TextOf(encoded);
  std::string padded;
  if (const int64_t end = file.size() + encoded.size_bytes; end % granule != 0) {
    padded = std::string(index) + std::string(RoundUp(end, granule) - end, '\0');
    index = padded;
  }
  const std::string header = EncodeHeader(file.size(), index, RequiredFeatures(catalog));
  TFMT_RETURN_IF_ERROR(file.Append(index.data(), std::ssize(index)));
  TFMT_RETURN_IF_ERROR(file.WriteAt(0, header.data(), kHeaderBytes));
  return file.Commit();
}

absl::StatusOr<Catalog> ReadTfmtCatalog(const Source& file) {
  TFMT_ASSIGN_OR_RETURN(const Header header, ReadHeader(file));
  return ReadIndex(file, header);
}

std::string ShardName(const std::string& manifest, const std::string& token, int64_t number) {
  return Cat(manifest, ".", token, absl::StrFormat("-%05d", number), kShardExtension);
}

std::string PartName(const std::string& path, int number) {
  return Cat(FollowLinks(path), absl::StrFormat(".%05d.tfmtpart", number));
}

std::string_view ManifestOfShard(std::string_view name) {
  if (!name.ends_with(kShardExtension)) return {};
  name.remove_suffix(kShardExtension.size());
  return name.substr(0, name.rfind('.'));
}

std::vector<std::string> ShardsListedIn(const std::string& path) {
  std::vector<std::string> names;
  const auto file = Source::Open({{path}});
  const absl::StatusOr<Header> header = file.ok() ? ReadHeader(**file) : file.status();
  if (!header.ok() || (header->required_features & kShardsFeature) == 0) return names;
  if (const absl::StatusOr<Catalog> catalog = ReadIndex(**file, *header); catalog.ok()) {
    for (const Source::File& shard : catalog->shards) names.push_back(shard.path);
  }
  return names;
}

}  // namespace tfmt
