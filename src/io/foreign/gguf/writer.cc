// Writing GGUF files and their splits, with the bytes that ggml and the gguf package would write.

#include "core/arithmetic.h"
#include "io/file_limits.h"
#include "io/foreign/gguf/gguf.h"
#include "io/foreign/gguf/splits.h"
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
  return SaveGgufFiles(target, metadata, splits, WriteGgufFile);
}

}  // namespace tfmt
