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

absl::Status Export::AppendTo(TemporaryFile& file) const {
  TFMT_ASSIGN_OR_RETURN(Slabs slabs, Open());
  return slabs.ForEach(
      [&](const Storage& slab) { return file.Append(slab.data, slab.size_bytes); });
}

absl::Status ScalesWouldBeLost(std::string_view name) {
  return Invalid("only a .tfmt file can hold the scales of tensor ", Quoted(name),
                 "; dequantize it (--dtype f32)");
}

absl::Status LacksDType(std::string_view type_name, const Export& tensor) {
  if (tensor.unknown != nullptr) {
    return Invalid(type_name, " cannot hold the dtype ", Quoted(tensor.unknown->dtype),
                   " of tensor ", Quoted(tensor.name),
                   "; write a .tfmt file, or leave it out (--exclude ", Quoted(tensor.name), ")");
  }
  const DType dtype = tensor.layout.dtype();
  const DType wider = IsFloat(dtype) ? DType::kF32 : IsSigned(dtype) ? DType::kS8 : DType::kU8;
  return Invalid(
      type_name, " has no dtype ", dtype, " for tensor ", Quoted(tensor.name),
      "; write a .tfmt file, or store the original values in a wider dtype (--dtype ",
      IsFloat(dtype) || tensor.cast ? Cat(DType::kF32) : Quoted(Cat(tensor.name, "=", wider)), ")");
}

absl::Status CheckExport(FileType type, const Export& tensor) {
  TFMT_RETURN_IF_ERROR(CheckName(tensor.name));
  if (type == FileType::kSafetensors) return SafetensorsDType(tensor).status();
  if (type == FileType::kNpy && tensor.unknown != nullptr)
    return LacksDType("tfmt's npy writer", tensor);
  return EncodeNpyHeader(tensor).status();
}

absl::Status CheckExportMetadata(FileType type, const Metadata& metadata) {
  if (type == FileType::kSafetensors || metadata.empty()) return CheckMetadata(metadata);
  return Invalid("npy and npz files have no place for metadata; leave it out");
}

absl::Status WriteExports(FileType type, TemporaryFile& file, const std::vector<Export>& tensors,
                          const Metadata& metadata) {
  TFMT_RETURN_IF_ERROR(CheckExportMetadata(type, metadata));
  TFMT_RETURN_IF_ERROR(CheckLimit(tensors.size(), kMaxTensors, "tensors"));
  std::unordered_set<std::string_view> names;
  for (const Export& tensor : tensors) {
    TFMT_RETURN_IF_ERROR(CheckExport(type, tensor));
    if (!names.insert(tensor.name).second)
      return Invalid("the name ", Quoted(tensor.name), " is taken");
  }
  return type == FileType::kNpy   ? WriteNpy(file, tensors)
         : type == FileType::kNpz ? WriteNpz(file, tensors)
                                  : WriteSafetensors(file, tensors, metadata);
}

}  // namespace tfmt
