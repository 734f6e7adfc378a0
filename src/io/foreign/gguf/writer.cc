// Writing GGUF files and their splits, with the bytes that ggml and the gguf package would write.

#include <filesystem>

#include "core/arithmetic.h"
#include "io/file_limits.h"
#include "io/foreign/gguf/gguf.h"
#include "io/tfmt/tfmt_file.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

DimSpan GgufShapeOf(const Export& tensor) {
  return tensor.unknown != nullptr ? DimSpan(tensor.unknown->shape) : tensor.layout.shape();
}

absl::StatusOr<std::string> EncodeGgufHeader(const TypedMetadata& metadata,
                                             absl::Span<const Export> tensors, int64_t alignment) {
  TFMT_ASSIGN_OR_RETURN(const std::string pairs, EncodeTypedPairs(metadata));
  std::string header(kGgufMagic);
  AppendNumber<uint32_t>(header, metadata.gguf_version);
  AppendNumber<uint64_t>(header, tensors.size());
  AppendNumber<uint64_t>(header, metadata.pairs.size());
  header += pairs;
  int64_t offset = 0;
  for (const Export& tensor : tensors) {
    TFMT_ASSIGN_OR_RETURN(const uint32_t type, GgufTypeOf(tensor));
    const DimSpan shape = GgufShapeOf(tensor);
    AppendText(header, tensor.name);
    AppendNumber<uint32_t>(header, shape.size());
    for (size_t axis = shape.size(); axis-- > 0;) AppendNumber<int64_t>(header, shape[axis]);
    AppendNumber<uint32_t>(header, type);
    AppendNumber<uint64_t>(header, offset);
    offset += RoundUp(tensor.layout.size_bytes(), alignment);
  }
  TFMT_RETURN_IF_ERROR(CheckLimit(header.size(), kMaxGgufHeaderBytes, "bytes of GGUF header"));
  return header;
}

absl::Status WriteGgufFile(TemporaryFile& file, const TypedMetadata& metadata,
                           absl::Span<const Export> tensors) {
  TFMT_ASSIGN_OR_RETURN(const int64_t alignment, GgufAlignment(metadata));
  const std::string zeros(alignment, '\0');
  const auto align = [&] {
    return file.Append(zeros.data(), RoundUp(file.size(), alignment) - file.size());
  };
  TFMT_ASSIGN_OR_RETURN(const std::string header, EncodeGgufHeader(metadata, tensors, alignment));
  TFMT_RETURN_IF_ERROR(file.Append(header.data(), std::ssize(header)));
  for (const Export& tensor : tensors) {
    TFMT_RETURN_IF_ERROR(align());
    TFMT_RETURN_IF_ERROR(tensor.WriteAt(file, file.size()));
  }
  return align();
}

// ggml takes the alignment only as a u32, and keys of another split would make the file unreadable.
absl::StatusOr<TypedMetadata> GgufMetadataOf(const ExportTarget& target) {
  TypedMetadata metadata = target.typed_metadata.value_or(AsTyped(target.metadata));
  TFMT_ASSIGN_OR_RETURN(const int64_t alignment, GgufAlignment(metadata));
  if (FindValue(metadata, kAlignmentKey) != nullptr)
    SetValue(metadata, kAlignmentKey, {std::vector{static_cast<uint32_t>(alignment)}});
  if (FindInteger(metadata, kSplitCountKey) > 1)
    return Invalid("the key ", kSplitCountKey, " belongs to the writer; give a shard size instead");
  return metadata;
}

// The later splits are the shards of the first. Their number stands in the name of the first.
std::string LaterSplitName(const std::string& first, const std::string& /*token*/, int64_t shard) {
  constexpr size_t kDigits = 5;
  const size_t end = first.rfind('.');
  return SplitPath(first, shard + 1, *ParseInteger(first.substr(end - kDigits, kDigits)));
}

constexpr ShardScheme kGgufSplits = {LaterSplitName, ManifestOfShard, ShardsListedIn};

absl::Status SaveSplits(const std::string& path, const TypedMetadata& metadata,
                        const std::vector<absl::Span<const Export>>& splits, int32_t tensor_count) {
  const int64_t count = std::ssize(splits);
  const std::string first = SplitPath(path, 0, count);
  // The first file comes last, so a model exists only when it is whole.
  std::error_code ignored;
  if (std::filesystem::exists(std::filesystem::symlink_status(first, ignored))) {
    return absl::AlreadyExistsError(
        Cat(Quoted(first), " exists, and the files of a split model cannot all be replaced at ",
            "once; delete it, or choose another name"));
  }
  TFMT_ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path, kGgufSplits, first));
  for (int64_t number = 0; number < count; ++number) {
    TypedMetadata own = number == 0 ? metadata : TypedMetadata{{}, metadata.gguf_version};
    if (const MetadataValue* alignment = FindValue(metadata, kAlignmentKey))
      SetValue(own, kAlignmentKey, *alignment);
    SetValue(own, kSplitNumberKey, {std::vector{static_cast<uint16_t>(number)}});
    SetValue(own, kSplitCountKey, {std::vector{static_cast<uint16_t>(count)}});
    SetValue(own, kSplitTensorsKey, {std::vector{tensor_count}});
    if (number > 0) TFMT_RETURN_IF_ERROR(file->AddShard());
    TemporaryFile& part = number == 0 ? *file : *file->shards().back();
    TFMT_RETURN_IF_ERROR(WriteGgufFile(part, own, splits[number]));
  }
  return file->Commit();
}

}  // namespace

absl::StatusOr<uint32_t> GgufTypeOf(const Export& tensor) {
  if (tensor.name.size() > kMaxGgufNameBytes) {
    return Invalid("the name ", Quoted(tensor.name), " has ", tensor.name.size(),
                   " bytes, and GGUF allows ", kMaxGgufNameBytes, "; shorten it (--rename)");
  }
  if (GgufShapeOf(tensor).size() > kMaxGgufRank) {
    return Invalid("tensor ", Quoted(tensor.name), " has ", GgufShapeOf(tensor).size(),
                   " axes, and GGUF allows ", kMaxGgufRank,
                   "; write a .tfmt file, or leave it out (--exclude ", Quoted(tensor.name), ")");
  }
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

absl::StatusOr<std::vector<std::string>> SaveGguf(const ExportTarget& target,
                                                  const std::vector<Export>& tensors) {
  TFMT_ASSIGN_OR_RETURN(const TypedMetadata metadata, GgufMetadataOf(target));
  TFMT_ASSIGN_OR_RETURN(const auto splits, CutIntoShards(tensors, target.shard_size));
  if (splits.size() > 1) {
    TFMT_RETURN_IF_ERROR(
        SaveSplits(target.path, metadata, splits, static_cast<int32_t>(tensors.size())));
    return std::vector{Cat("the model is split into ", splits.size(), " files; open ",
                           Quoted(SplitPath(target.path, 0, std::ssize(splits))))};
  }
  TFMT_ASSIGN_OR_RETURN(const auto file, target.OpenFile());
  TFMT_RETURN_IF_ERROR(WriteGgufFile(*file, metadata, tensors));
  TFMT_RETURN_IF_ERROR(file->Commit());
  return std::vector<std::string>();
}

}  // namespace tfmt
