#include "io/foreign/export.h"

#include <sys/stat.h>

#include <unordered_set>

#include "encoding/built_in/kinds.h"
#include "io/file_limits.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/side_files.h"
#include "io/foreign/folder/writer.h"
#include "io/foreign/gguf/gguf.h"
#include "io/foreign/npy.h"
#include "io/foreign/safetensors.h"
#include "io/tfmt/tfmt_file.h"
#include "io/typed_metadata.h"

namespace tfmt {

absl::StatusOr<Slabs> Export::Open() const {
  TFMT_ASSIGN_OR_RETURN(const Tensor tensor, load());
  if (tensor.shape() == layout.shape()) return Slabs(tensor, layout);
  TFMT_ASSIGN_OR_RETURN(Layout same_bytes, Layout::Create(layout.dtype(), tensor.shape()));
  return Slabs(tensor, std::move(same_bytes));
}

unsigned ExportTarget::PrivateMode() const {
  unsigned readers =
      source_folder != nullptr ? ModeWithin(ModeOf(source_folder->path)) : ACCESSPERMS;
  for (const FileId& input : input_files) readers &= input.mode;
  return S_IRWXU | ((readers & S_IRGRP) != 0 ? S_IRWXG : 0) |
         ((readers & S_IROTH) != 0 ? S_IRWXO : 0);
}

absl::StatusOr<std::shared_ptr<AtomicFile>> ExportTarget::OpenFile() const {
  if (file != nullptr) return file;
  TFMT_ASSIGN_OR_RETURN(std::shared_ptr<AtomicFile> made,
                        AtomicFile::Create(path, kTfmtShards, PrivateMode()));
  made->SetWatcher(watcher);
  return made;
}

absl::StatusOr<Layout> ExportedLayout(FileType type, const Layout& layout) {
  if (!layout.is_encoded()) return Layout::Create(layout.dtype(), layout.shape());
  std::optional<Format> format = layout.format();
  if (type == FileType::kFolder) {
    TFMT_RETURN_IF_ERROR(CheckFolderFormat(*format));
  } else if (type != FileType::kGguf) {
    return Invalid("this type of file cannot hold ", format->name(),
                   "; decode it (--dtype f32), or write a .tfmt file",
                   GgmlFormatOf(*format) ? " or a .gguf file" : "",
                   CheckFolderFormat(*format).ok() ? " or a folder/" : "");
  } else if (format = GgmlFormatOf(*format); !format) {
    return Invalid("GGUF has no type for ", UnambiguousName(layout.format()),
                   "; convert it to one of ggml's (--format q4_0), decode it (--dtype f32), or ",
                   "write a .tfmt file");
  }
  return Layout::Create(DType::kF32, layout.shape(), *format);
}

absl::StatusOr<std::vector<absl::Span<const Export>>> CutIntoShards(
    const std::vector<Export>& tensors, std::optional<int64_t> size) {
  if (size && *size < 1) return Invalid("a shard cannot have ", *size, " bytes");
  std::vector<absl::Span<const Export>> shards = {{tensors.data(), 0}};
  int64_t bytes = 0;
  for (const Export& tensor : tensors) {
    bytes += tensor.layout.size_bytes();
    if (size && bytes > *size && !shards.back().empty()) {
      shards.emplace_back(&tensor, 0);
      bytes = tensor.layout.size_bytes();
    }
    shards.back() = {shards.back().data(), shards.back().size() + 1};
  }
  TFMT_RETURN_IF_ERROR(CheckLimit(shards.size(), kMaxShards, "shards"));
  return shards;
}

absl::Status ScalesWouldBeLost(FileType type, std::string_view name) {
  return Invalid("only a .tfmt file can hold the scales of tensor ", Quoted(name),
                 "; dequantize it (--dtype f32)",
                 type == FileType::kGguf     ? ", or use an encoding (--format q8_0)"
                 : type == FileType::kFolder ? ", or use an encoding (--format compressed_tensors)"
                                             : "");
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
  if (type == FileType::kGguf) return GgufTypeOf(tensor).status();
  if (type == FileType::kSafetensors || type == FileType::kFolder)
    return SafetensorsDType(tensor).status();
  if (type == FileType::kNpy && tensor.unknown != nullptr)
    return LacksDType("tfmt's npy writer", tensor);
  return EncodeNpyHeader(tensor).status();
}

absl::Status CheckExportMetadata(const ExportTarget& target) {
  const FileType type = target.type;
  if (type == FileType::kGguf && target.is_typed) return absl::OkStatus();
  if ((type != FileType::kNpy && type != FileType::kNpz) || target.metadata.pairs.empty())
    return CheckMetadata(AsText(target.metadata));
  return Invalid("npy and npz files have no place for metadata; leave it out");
}

namespace {

// Gives the target and the tensors the form in which its type of file holds them.
absl::Status PrepareExports(ExportTarget& target, std::vector<Export>& tensors) {
  const FileType type = target.type;
  TFMT_RETURN_IF_ERROR(RestoreOriginalShapes(target, tensors));
  TFMT_RETURN_IF_ERROR(CheckExportMetadata(target));
  TFMT_RETURN_IF_ERROR(CheckLimit(tensors.size(), kMaxTensors, "tensors"));
  std::unordered_set<std::string_view> names;
  for (const Export& tensor : tensors) {
    TFMT_RETURN_IF_ERROR(CheckExport(type, tensor));
    if (!names.insert(tensor.name).second)
      return Invalid("the name ", Quoted(tensor.name), " is taken");
  }
  if (type != FileType::kNpy || tensors.size() == 1) return absl::OkStatus();
  return Invalid("an npy file holds one tensor, not ", tensors.size(),
                 "; write an .npz file, or choose one (--only NAME)");
}

}  // namespace

absl::StatusOr<int64_t> CheckExports(ExportTarget target, std::vector<Export> tensors) {
  TFMT_RETURN_IF_ERROR(PrepareExports(target, tensors));
  if (target.type == FileType::kGguf) return CheckGgufSave(target, tensors);
  if (target.type == FileType::kFolder) return CheckFolderSave(target, tensors);
  if (target.type == FileType::kSafetensors) {
    TFMT_ASSIGN_OR_RETURN(const auto places, PlaceSafetensors(tensors, AsText(target.metadata)));
    return places.size;
  }
  if (target.type == FileType::kNpz) return NpzBytes(tensors);
  return std::ssize(*EncodeNpyHeader(tensors[0])) + tensors[0].layout.size_bytes();
}

absl::StatusOr<std::vector<std::string>> PlannedSave::Save(const DraftOptions& options) {
  Draft draft(blueprint, target.path, target.watcher, options);
  absl::StatusOr<std::vector<std::string>> notes = finish(draft);
  if (!notes.ok()) return draft.Abandon(notes.status());
  TFMT_ASSIGN_OR_RETURN(const std::vector<std::string> more, draft.Commit());
  notes->insert(notes->end(), more.begin(), more.end());
  return notes;
}

void PlannedSave::FinishAsOneFile(
    std::function<absl::Status(TemporaryFile&, const Draft&)> complete) {
  finish = [this, complete = std::move(complete)](
               Draft& draft) -> absl::StatusOr<std::vector<std::string>> {
    TFMT_ASSIGN_OR_RETURN(const auto file, target.OpenFile());
    TFMT_RETURN_IF_ERROR(draft.Fill(0, {file.get()}));
    TFMT_RETURN_IF_ERROR(complete(*file, draft));
    TFMT_RETURN_IF_ERROR(file->Commit());
    return std::vector<std::string>();
  };
}

absl::StatusOr<std::unique_ptr<PlannedSave>> PlanExports(ExportTarget target,
                                                         std::vector<Export> tensors) {
  TFMT_RETURN_IF_ERROR(PrepareExports(target, tensors));
  const FileType type = target.type;
  auto save = std::make_unique<PlannedSave>(std::move(target), std::move(tensors));
  const auto plan = type == FileType::kGguf     ? PlanGguf
                    : type == FileType::kFolder ? PlanFolder
                    : type == FileType::kNpy    ? PlanNpy
                    : type == FileType::kNpz    ? PlanNpz
                                                : PlanSafetensors;
  TFMT_RETURN_IF_ERROR(plan(*save));
  return save;
}

absl::StatusOr<std::vector<std::string>> SaveExports(ExportTarget target,
                                                     std::vector<Export> tensors) {
  if (target.type == FileType::kFolder)
    TFMT_RETURN_IF_ERROR(AtomicFolder::RemoveLeftovers(target.path));
  TFMT_ASSIGN_OR_RETURN(const auto save, PlanExports(std::move(target), std::move(tensors)));
  return save->Save({});
}

}  // namespace tfmt
