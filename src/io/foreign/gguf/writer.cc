// Writing GGUF files and their splits, with the bytes that ggml and the gguf package would write.

#include "base/arithmetic.h"
#include "io/file_limits.h"
#include "io/foreign/export_jobs.h"
#include "io/foreign/gguf/gguf.h"
#include "io/foreign/gguf/splits.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

DimSpan GgufShapeOf(const Export& tensor) {
  return tensor.unknown != nullptr ? DimSpan(tensor.unknown->shape) : tensor.layout.shape();
}

// A header in its parts, which are not joined because the pairs may be very long.
struct GgufHeaderBytes {
  int64_t size() const { return std::ssize(start) + std::ssize(pairs) + std::ssize(records); }

  std::string start{kGgufMagic};
  std::string pairs;
  std::string records;
};

absl::StatusOr<GgufHeaderBytes> EncodeGgufHeader(const TypedMetadata& metadata,
                                                 absl::Span<const Export> tensors,
                                                 int64_t alignment) {
  GgufHeaderBytes header;
  AppendNumber<uint32_t>(header.start, metadata.gguf_version);
  AppendNumber<uint64_t>(header.start, tensors.size());
  AppendNumber<uint64_t>(header.start, metadata.pairs.size());
  TFMT_ASSIGN_OR_RETURN(header.pairs, EncodeTypedPairs(metadata));
  std::string& out = header.records;
  int64_t offset = 0;
  for (const Export& tensor : tensors) {
    TFMT_ASSIGN_OR_RETURN(const uint32_t type, GgufTypeOf(tensor));
    const DimSpan shape = GgufShapeOf(tensor);
    AppendText(out, tensor.name);
    AppendNumber<uint32_t>(out, shape.size());
    for (size_t axis = shape.size(); axis-- > 0;) AppendNumber<int64_t>(out, shape[axis]);
    AppendNumber<uint32_t>(out, type);
    AppendNumber<uint64_t>(out, offset);
    offset += RoundUp(tensor.layout.size_bytes(), alignment);
  }
  TFMT_RETURN_IF_ERROR(CheckLimit(header.size(), kMaxGgufHeaderBytes, "bytes of GGUF header"));
  return header;
}

absl::StatusOr<int64_t> GgufFileBytes(const TypedMetadata& metadata,
                                      absl::Span<const Export> tensors) {
  TFMT_ASSIGN_OR_RETURN(const int64_t alignment, GgufAlignment(metadata));
  TFMT_ASSIGN_OR_RETURN(const GgufHeaderBytes header,
                        EncodeGgufHeader(metadata, tensors, alignment));
  if (tensors.empty() && metadata.gguf_unpadded) return header.size();
  int64_t bytes = RoundUp(header.size(), alignment);
  for (const Export& tensor : tensors) bytes += RoundUp(tensor.layout.size_bytes(), alignment);
  return bytes;
}

absl::Status WriteGgufHeader(TemporaryFile& file, const TypedMetadata& metadata,
                             absl::Span<const Export> tensors) {
  TFMT_ASSIGN_OR_RETURN(const int64_t alignment, GgufAlignment(metadata));
  TFMT_ASSIGN_OR_RETURN(const GgufHeaderBytes header,
                        EncodeGgufHeader(metadata, tensors, alignment));
  // A file that is resumed may have had a longer header.
  const bool is_padded = !tensors.empty() || !metadata.gguf_unpadded;
  const std::string zeros(is_padded ? RoundUp(header.size(), alignment) - header.size() : 0, '\0');
  int64_t offset = 0;
  for (const std::string* part : {&header.start, &header.pairs, &header.records, &zeros}) {
    TFMT_RETURN_IF_ERROR(file.WriteAt(offset, part->data(), std::ssize(*part)));
    offset += std::ssize(*part);
  }
  return absl::OkStatus();
}

absl::Status AddGgufVolume(const TypedMetadata& metadata, absl::Span<const Export> tensors,
                           Blueprint& blueprint) {
  TFMT_ASSIGN_OR_RETURN(const int64_t alignment, GgufAlignment(metadata));
  TFMT_ASSIGN_OR_RETURN(int64_t offset, GgufFileBytes(metadata, tensors));
  blueprint.AddVolume(offset);
  for (const Export& tensor : tensors) offset -= RoundUp(tensor.layout.size_bytes(), alignment);
  for (const Export& tensor : tensors) {
    const int64_t room = RoundUp(tensor.layout.size_bytes(), alignment);
    AddArrayJobs(tensor, {offset, room - tensor.layout.size_bytes()}, blueprint);
    offset += room;
  }
  return absl::OkStatus();
}

// ggml takes the alignment only as a u32, and keys of another split would make the file unreadable.
absl::StatusOr<TypedMetadata> GgufMetadataOf(const ExportTarget& target,
                                             const std::vector<Export>& tensors) {
  TypedMetadata metadata = target.metadata;
  if (!target.is_typed) {
    // Text never describes the types of tensors, so all of them count as new.
    TFMT_ASSIGN_OR_RETURN(const Layout no_type, Layout::Create(DType::kBool, {}));
    GgufFileType file_type;
    for (const Export& tensor : tensors) file_type.Count(no_type, tensor.layout);
    file_type.Update(metadata);
  }
  TFMT_ASSIGN_OR_RETURN(const int64_t alignment, GgufAlignment(metadata));
  if (FindValue(metadata, kAlignmentKey) != nullptr)
    SetValue(metadata, kAlignmentKey, {std::vector{static_cast<uint32_t>(alignment)}});
  if (FindInteger(metadata, kSplitCountKey) > 1)
    return Invalid("the key ", kSplitCountKey, " belongs to the writer; give a shard size instead");
  TFMT_RETURN_IF_ERROR(CheckGgmlReads(target, metadata, tensors));
  return metadata;
}

}  // namespace

absl::StatusOr<uint32_t> GgufTypeOf(const Export& tensor) {
  const UnknownArray* unknown = tensor.unknown.get();
  const std::optional<uint32_t> number = unknown == nullptr ? GgmlTypeNumber(tensor.layout)
                                         : unknown->origin == FileType::kGguf
                                             ? UnknownGgmlTypeNumber(unknown->dtype)
                                             : std::nullopt;
  if (number) return *number;
  const DType dtype = tensor.layout.dtype();
  if (unknown != nullptr || IsFloat(dtype) || tensor.cast) return LacksDType("GGUF", tensor);
  const DType wider = BitWidth(dtype) < 8 || dtype == DType::kBool ? DType::kS8
                      : BitWidth(dtype) <= 16                      ? DType::kS32
                                                                   : DType::kS64;
  return Invalid("GGUF has no dtype ", dtype, " for tensor ", Quoted(tensor.name),
                 "; write a .tfmt file, or cast it (--dtype ", Quoted(Cat(tensor.name, "=", wider)),
                 ")");
}

absl::StatusOr<int64_t> CheckGgufSave(const ExportTarget& target,
                                      const std::vector<Export>& tensors) {
  TFMT_ASSIGN_OR_RETURN(const TypedMetadata metadata, GgufMetadataOf(target, tensors));
  TFMT_ASSIGN_OR_RETURN(const auto splits, CutIntoShards(tensors, target.shard_size));
  TFMT_RETURN_IF_ERROR(CheckSplitsTarget(target, std::ssize(splits)));
  if (splits.size() == 1) return GgufFileBytes(metadata, tensors);
  int64_t total = 0;
  for (int64_t number = 0; number < std::ssize(splits); ++number) {
    TFMT_ASSIGN_OR_RETURN(const int64_t bytes,
                          GgufFileBytes(MetadataOfSplit(metadata, splits, number), splits[number]));
    total += bytes;
  }
  return total;
}

absl::Status PlanGguf(PlannedSave& save) {
  TFMT_ASSIGN_OR_RETURN(TypedMetadata metadata, GgufMetadataOf(save.target, save.tensors));
  TFMT_ASSIGN_OR_RETURN(const auto splits, CutIntoShards(save.tensors, save.target.shard_size));
  for (int64_t number = 0; number < std::ssize(splits); ++number) {
    TFMT_RETURN_IF_ERROR(
        AddGgufVolume(splits.size() == 1 ? metadata : MetadataOfSplit(metadata, splits, number),
                      splits[number], save.blueprint));
  }
  save.finish = [&save, metadata = std::move(metadata), splits](Draft& draft) {
    size_t volume = 0;
    const auto write = [&](TemporaryFile& file, const TypedMetadata& own,
                           absl::Span<const Export> tensors) {
      TFMT_RETURN_IF_ERROR(draft.Fill(volume++, {&file}));
      return WriteGgufHeader(file, own, tensors);
    };
    return SaveGgufFiles(save.target, metadata, splits, write);
  };
  return absl::OkStatus();
}

}  // namespace tfmt
