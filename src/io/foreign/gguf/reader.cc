// Reading GGUF files and their splits.

#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/strings/str_format.h"
#include "base/arithmetic.h"
#include "io/file_limits.h"
#include "io/foreign/gguf/gguf.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

struct GgufRecord {
  std::string name;
  Dims shape;
  uint32_t type = 0;
  uint64_t offset = 0;  // From the start of the data.
};

struct GgufHeader {
  TypedMetadata metadata;
  std::vector<GgufRecord> records;
  int64_t alignment = 0;
  int64_t data_start = 0;
};

absl::StatusOr<GgufRecord> ReadGgufRecord(ByteReader& reader) {
  GgufRecord record;
  const std::string_view name = reader.Text();
  TFMT_RETURN_IF_ERROR(CheckName(name));
  record.name = name;
  const auto rank = reader.Number<uint32_t>();
  if (rank > kMaxRank) {
    return Damaged("tensor ", Quoted(record.name), " has ", rank, " axes, and tfmt allows ",
                   kMaxRank);
  }
  record.shape.resize(rank);
  for (size_t axis = rank; axis-- > 0;) record.shape[axis] = reader.Number<int64_t>();
  record.type = reader.Number<uint32_t>();
  record.offset = reader.Number<uint64_t>();
  TFMT_RETURN_IF_ERROR(reader.status());
  return record;
}

absl::StatusOr<GgufHeader> ReadGgufHeader(const Source& file) {
  ByteReader reader(file.pristine(), kMaxGgufHeaderBytes);
  const bool is_gguf = reader.Take(kGgufMagic.size()) == kGgufMagic;
  const auto version = reader.Number<uint32_t>();
  TFMT_RETURN_IF_ERROR(reader.status());
  if (!is_gguf) return Invalid("this is not a GGUF file");
  if (version != 0 && version % (1 << 24) == 0) {
    return absl::UnimplementedError(
        "this GGUF file is big-endian; 'gguf-convert-endian FILE little', from the gguf package, "
        "converts it");
  }
  TFMT_RETURN_IF_ERROR(CheckGgufVersion(version));
  const auto tensor_count = reader.Number<uint64_t>();
  const auto pair_count = reader.Number<uint64_t>();
  TFMT_RETURN_IF_ERROR(CheckLimit(tensor_count, kMaxTensors, "tensors"));
  GgufHeader header;
  header.metadata = SkimPairs(reader, pair_count);
  TFMT_RETURN_IF_ERROR(reader.status());
  TFMT_ASSIGN_OR_RETURN(header.alignment, GgufAlignment(header.metadata));
  header.metadata.gguf_version = version;
  header.metadata.gguf_unpadded = tensor_count == 0 && file.size() == reader.position();
  for (uint64_t i = 0; i < tensor_count; ++i) {
    TFMT_ASSIGN_OR_RETURN(header.records.emplace_back(), ReadGgufRecord(reader));
  }
  header.data_start = RoundUp(reader.position(), header.alignment);
  return header;
}

// Gathers the tensors of one or more files.
class GgufCatalogBuilder {
 public:
  absl::Status AddFile(const std::shared_ptr<const Source>& file, const GgufHeader& header) {
    const std::vector<GgufRecord>& records = header.records;
    TFMT_RETURN_IF_ERROR(CheckLimit(catalog.names.size() + records.size(), kMaxTensors, "tensors"));
    catalog.sources.push_back(file);
    const std::vector<uint64_t> next = NextOffsets(records);
    const int64_t data_bytes = std::max<int64_t>(file->size() - header.data_start, 0);
    int64_t end = header.data_start;
    for (size_t i = 0; i < records.size(); ++i) {
      TFMT_RETURN_IF_ERROR(Within(Cat("tensor ", Quoted(records[i].name)),
                                  AddTensor(records[i], next[i], data_bytes)));
      Catalog::Payload& payload = catalog.payloads.back();
      payload.offset = std::min(payload.offset + header.data_start, file->size());
      end = std::max(end, payload.offset + payload.size);
    }
    if (const int64_t extra = file->size() - RoundUp(end, header.alignment); extra > 0) {
      catalog.notes.push_back(
          Cat("the ", extra, " bytes after the GGUF file's last tensor are ignored"));
    }
    return absl::OkStatus();
  }

  Catalog catalog;

 private:
  // For each record, where the tensor after it in the file starts.
  static std::vector<uint64_t> NextOffsets(const std::vector<GgufRecord>& records) {
    std::vector<size_t> order(records.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](size_t a, size_t b) { return records[a].offset < records[b].offset; });
    std::vector<uint64_t> next(records.size(), UINT64_MAX);
    for (size_t i = 1; i < order.size(); ++i) next[order[i - 1]] = records[order[i]].offset;
    return next;
  }

  absl::Status AddTensor(const GgufRecord& record, uint64_t next, uint64_t data_bytes) {
    constexpr std::string_view kCutOff = "the file is cut off: ";
    if (record.offset > data_bytes) return Damaged(kCutOff, "it ends before this tensor");
    const auto room = static_cast<int64_t>(std::min(next, data_bytes) - record.offset);
    const auto [known, is_new] = types_.try_emplace(record.type);
    if (is_new) known->second = GgmlTypeOfNumber(record.type);
    const auto& type = known->second;
    // A record has no size, so a tensor of unknown type ends where the next one starts.
    std::shared_ptr<const Layout>& layout =
        layouts_[{record.type, type ? record.shape : Dims{room}}];
    if (layout == nullptr) {
      TFMT_ASSIGN_OR_RETURN(Layout made,
                            type ? Layout::Create(type->first, record.shape, type->second)
                                 : Layout::Create(DType::kU8, {room}));
      layout = std::make_shared<Layout>(std::move(made));
    }
    if (layout->size_bytes() > room) {
      return Damaged(next <= data_bytes ? "it overlaps the next tensor: " : kCutOff,
                     layout->ToString(), " takes ", layout->size_bytes(), " bytes, and there are ",
                     room);
    }
    std::optional<UnknownArray> unknown;
    if (!type) unknown = {FileType::kGguf, UnknownGgmlTypeName(record.type), record.shape};
    catalog.Add(
        record.name, layout,
        {static_cast<int64_t>(record.offset), layout->size_bytes(), catalog.sources.size() - 1},
        unknown);
    return absl::OkStatus();
  }

  std::map<uint32_t, std::optional<std::pair<DType, Format>>> types_;
  std::map<std::pair<uint32_t, Dims>, std::shared_ptr<const Layout>> layouts_;
};

absl::Status AddSplit(const std::string& path, int64_t number, int64_t count,
                      GgufCatalogBuilder& builder) {
  TFMT_ASSIGN_OR_RETURN(
      const std::shared_ptr<const Source> file,
      Source::Open({{PendingSave::CurrentName(path)}}, builder.catalog.sources[0]->access()));
  TFMT_ASSIGN_OR_RETURN(const GgufHeader header, Within(Quoted(path), ReadGgufHeader(*file)));
  if (FindInteger(header.metadata, kSplitNumberKey) != number ||
      FindInteger(header.metadata, kSplitCountKey) != count) {
    return Damaged(Quoted(path), " says that it is another part of a model");
  }
  return Within(Quoted(path), builder.AddFile(file, header));
}

absl::Status AddOtherSplits(const GgufHeader& first, const std::string& path, int64_t count,
                            GgufCatalogBuilder& builder) {
  TFMT_RETURN_IF_ERROR(CheckLimit(count, kMaxShards, "splits"));
  if (path.empty()) return Invalid("this GGUF file is split, so it must be opened by its path");
  if (FindInteger(first.metadata, kSplitNumberKey) != 0) {
    return Invalid("this is a later part of a split model; open the one whose name ends in ",
                   SplitPath("", 0, count));
  }
  for (int64_t number = 1; number < count; ++number) {
    TFMT_RETURN_IF_ERROR(Within(Cat("part ", number + 1, " of ", count),
                                AddSplit(SplitPath(path, number, count), number, count, builder)));
  }
  const int64_t found = std::ssize(builder.catalog.names);
  const int64_t expected = FindInteger(first.metadata, kSplitTensorsKey).value_or(found);
  if (found != expected)
    return Damaged("its parts have ", found, " tensors, and the first one says ", expected);
  TypedMetadata metadata = first.metadata;
  for (const char* key : {kSplitNumberKey, kSplitCountKey, kSplitTensorsKey})
    std::erase_if(metadata.pairs, [&](const auto& pair) { return pair.first == key; });
  builder.catalog.typed_metadata = std::make_shared<TypedMetadata>(std::move(metadata));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int64_t> GgufAlignment(const TypedMetadata& metadata) {
  constexpr int64_t kUsual = 32;
  const MetadataValue* value = FindValue(metadata, kAlignmentKey);
  if (value == nullptr) return kUsual;
  const int64_t alignment = FindInteger(metadata, kAlignmentKey).value_or(0);
  if (alignment <= kMaxGgufAlignment && alignment > 0 && std::has_single_bit<uint64_t>(alignment))
    return alignment;
  return Invalid(kAlignmentKey, " must be a power of two up to ", kMaxGgufAlignment, ", not ",
                 Quoted(value->ToString(4)));
}

std::string SplitPath(const std::string& path, int64_t number, int64_t count) {
  const auto suffix = [&](int64_t own) {
    return absl::StrFormat("-%05d-of-%05d.gguf", own + 1, count);
  };
  size_t stem = path.size();
  for (const std::string& end : {std::string(".gguf"), suffix(0)}) {
    if (LowerCase(path).ends_with(end)) stem = path.size() - end.size();
  }
  return path.substr(0, stem) + suffix(number);
}

absl::StatusOr<Catalog> ReadGgufCatalog(const std::shared_ptr<const Source>& file,
                                        const std::string& path) {
  TFMT_ASSIGN_OR_RETURN(const GgufHeader header, ReadGgufHeader(*file));
  GgufCatalogBuilder builder;
  builder.catalog.type = FileType::kGguf;
  builder.catalog.typed_metadata = std::make_shared<TypedMetadata>(header.metadata);
  TFMT_RETURN_IF_ERROR(builder.AddFile(file, header));
  if (const int64_t count = FindInteger(header.metadata, kSplitCountKey).value_or(1); count > 1)
    TFMT_RETURN_IF_ERROR(AddOtherSplits(header, path, count, builder));
  return std::move(builder.catalog);
}

}  // namespace tfmt
