#include "io/foreign/export.h"

#include <unordered_set>

#include "io/file_limits.h"
#include "io/foreign/npy.h"
#include "io/foreign/safetensors.h"

namespace tfmt {

absl::StatusOr<Slabs> Export::Open() const {
  TFMT_ASSIGN_OR_RETURN(const Tensor tensor, load());
  return Slabs(tensor, layout);
}

absl::Status Export::AppendTo(AtomicFile& file) const {
  TFMT_ASSIGN_OR_RETURN(Slabs slabs, Open());
  return slabs.ForEach(
      [&](const Storage& slab) { return file.Append(slab.data, slab.size_bytes); });
}

std::optional<FileType> TypeOfPath(std::string_view path) {
  const std::string lower = LowerCase(path);
  if (lower.ends_with(".tfmt")) return FileType::kTfmt;
  if (lower.ends_with(".safetensors")) return FileType::kSafetensors;
  if (lower.ends_with(".npy")) return FileType::kNpy;
  if (lower.ends_with(".npz")) return FileType::kNpz;
  return std::nullopt;
}

absl::Status ScalesWouldBeLost(std::string_view name) {
  return Invalid("only a .tfmt file can hold the scales of tensor ", Quoted(name),
                 "; dequantize it (--dtype f32)");
}

absl::Status LacksDType(std::string_view type_name, const Export& tensor) {
  const DType dtype = tensor.layout.dtype();
  const DType wider = IsFloat(dtype) ? DType::kF32 : IsSigned(dtype) ? DType::kS8 : DType::kU8;
  return Invalid(type_name, " has no dtype ", dtype, " for tensor ", Quoted(tensor.name),
                 "; widen it (--dtype ",
                 IsFloat(dtype) ? Cat(wider) : Quoted(Cat(tensor.name, "=", wider)), ")");
}

absl::Status WriteExports(FileType type, const std::string& path,
                          const std::vector<Export>& tensors, const Metadata& metadata) {
  TFMT_RETURN_IF_ERROR(CheckLimit(tensors.size(), kMaxTensors, "tensors"));
  std::unordered_set<std::string_view> names;
  for (const Export& tensor : tensors) {
    TFMT_RETURN_IF_ERROR(CheckName(tensor.name));
    if (!names.insert(tensor.name).second)
      return Invalid("the name ", Quoted(tensor.name), " is taken");
  }
  TFMT_ASSIGN_OR_RETURN(const std::unique_ptr<AtomicFile> file, AtomicFile::Create(path));
  TFMT_RETURN_IF_ERROR(type == FileType::kNpy   ? WriteNpy(*file, tensors)
                       : type == FileType::kNpz ? WriteNpz(*file, tensors)
                                                : WriteSafetensors(*file, tensors, metadata));
  return file->Commit();
}

absl::Status Save(const std::string& path, const NamedTensors& tensors, const Metadata& metadata) {
  const FileType type = TypeOfPath(path).value_or(FileType::kTfmt);
  if (type == FileType::kTfmt) {
    TFMT_ASSIGN_OR_RETURN(ArchiveWriter writer, ArchiveWriter::Create(path, metadata));
    for (const auto& [name, tensor] : tensors) TFMT_RETURN_IF_ERROR(writer.Add(name, tensor));
    return writer.Commit();
  }
  if (type != FileType::kSafetensors && !metadata.empty()) {
    return Invalid("npy and npz files have no place for metadata; leave it out");
  }
  std::vector<Export> exports;
  for (const auto& named : tensors) {
    const Tensor& tensor = named.second;
    if (tensor.quantization() != nullptr) return ScalesWouldBeLost(named.first);
    TFMT_ASSIGN_OR_RETURN(Layout plain, Layout::Create(tensor.dtype(), tensor.shape()));
    exports.push_back({named.first, std::move(plain), [&tensor] { return tensor; }});
  }
  return WriteExports(type, path, exports, metadata);
}

}  // namespace tfmt
