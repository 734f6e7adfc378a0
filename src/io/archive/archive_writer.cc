// ArchiveWriter and Save, which choose a writer by the path's extension.

#include "io/archive/file_type.h"
#include "io/archive/file_writer.h"
#include "io/file_limits.h"
#include "io/tfmt/tfmt_file.h"
#include "io/typed_metadata.h"
#include "io/values/losses.h"

namespace tfmt {

class ArchiveWriter::Impl {
 public:
  static absl::StatusOr<ArchiveWriter> Wrap(absl::StatusOr<std::unique_ptr<FileWriter>> made,
                                            const AllowedLosses& allow = {}) {
    if (!made.ok()) return made.status();
    return ArchiveWriter(std::make_unique<Impl>(Impl{*std::move(made), allow}));
  }

  // The other variants hold the values of the first.
  absl::Status Check(std::string_view name, const Tensor& tensor, const StoreAs& as) const {
    if (as.layouts.empty()) return absl::OkStatus();
    const absl::Status lost = as.quantization ? CheckCarriedFields(tensor, Format(), allow)
                                              : CheckLosses(tensor, as.layouts[0], allow);
    return lost.ok() ? lost : Within(Cat("tensor ", Quoted(name)), lost);
  }

  std::unique_ptr<FileWriter> writer;
  AllowedLosses allow;
};

ArchiveWriter::ArchiveWriter(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
ArchiveWriter::ArchiveWriter(ArchiveWriter&&) noexcept = default;
ArchiveWriter& ArchiveWriter::operator=(ArchiveWriter&&) noexcept = default;
ArchiveWriter::~ArchiveWriter() = default;

absl::StatusOr<ArchiveWriter> ArchiveWriter::Create(const std::string& path,
                                                    const Metadata& metadata,
                                                    std::optional<int64_t> shard_size,
                                                    const AllowedLosses& allow) {
  if (shard_size) TFMT_RETURN_IF_ERROR(CheckShardedOutput(path));
  TFMT_ASSIGN_OR_RETURN(const FileType type, OutputType(path));
  const ExportTarget target = {path, type, AsTyped(metadata), false, shard_size, allow};
  return Impl::Wrap(type == FileType::kTfmt ? CreateTfmtWriter(target) : CreateExportWriter(target),
                    allow);
}

absl::StatusOr<ArchiveWriter> ArchiveWriter::CreatePart(const std::string& path,
                                                        std::string_view save_id, int number) {
  TFMT_RETURN_IF_ERROR(CheckPath(path));
  TFMT_RETURN_IF_ERROR(CheckTfmtOutput(path, "parts"));
  if (number < 0 || number >= kMaxShards)
    return Invalid("parts are numbered 0 to ", kMaxShards - 1, ", not ", number);
  if (save_id.empty()) return Invalid("a part needs a save_id");
  const TypedMetadata metadata = AsTyped({{std::string(kSaveIdKey), std::string(save_id)}});
  return Impl::Wrap(CreateTfmtWriter({PartName(path, number), FileType::kTfmt, metadata}, true));
}

absl::Status ArchiveWriter::Add(std::string_view name, const Tensor& tensor, const StoreAs& as) {
  TFMT_RETURN_IF_ERROR(impl_->Check(name, tensor, as));
  return impl_->writer->Add(name, tensor, as);
}

absl::Status ArchiveWriter::AddSequences(std::string_view name, const SequenceBatch& batch,
                                         const StoreAs& as) {
  TFMT_RETURN_IF_ERROR(impl_->Check(name, batch.data, as));
  return impl_->writer->AddSequences(name, batch, as);
}

absl::Status ArchiveWriter::AddSet(std::string_view name, const TensorSet& set,
                                   const Storage& buffer) {
  return impl_->writer->AddSet(name, set, buffer);
}

absl::Status ArchiveWriter::AddPiece(std::string_view name, const Tensor& piece, DimSpan origin,
                                     DimSpan shape) {
  return Within(Cat("piece of ", Quoted(name)),
                impl_->writer->AddPiece(name, piece, origin, shape));
}

absl::Status ArchiveWriter::AddOpaque(std::string_view name, std::string_view key,
                                      const Storage& bytes) {
  return impl_->writer->AddOpaque(name, key, bytes);
}

absl::Status ArchiveWriter::AddUnknown(std::string_view name, const UnknownArray& array,
                                       const Storage& bytes) {
  TFMT_RETURN_IF_ERROR(Within(Cat("tensor ", Quoted(name)), CheckUnknown(array)));
  TFMT_ASSIGN_OR_RETURN(const Tensor tensor, BytesAsTensor(bytes));
  return impl_->writer->AddUnknown(name, array, tensor);
}

absl::Status ArchiveWriter::SetTypedMetadata(TypedMetadata metadata) {
  TFMT_RETURN_IF_ERROR(EncodeTypedPairs(metadata).status());
  return impl_->writer->SetTypedMetadata(std::move(metadata));
}

absl::Status ArchiveWriter::Commit() { return impl_->writer->Commit(); }

absl::Status Save(const std::string& path, const NamedTensors& tensors, const Metadata& metadata,
                  const AllowedLosses& allow) {
  TFMT_ASSIGN_OR_RETURN(const FileType type, OutputType(path));
  if (type == FileType::kTfmt) {
    TFMT_ASSIGN_OR_RETURN(ArchiveWriter writer, ArchiveWriter::Create(path, metadata));
    for (const auto& [name, tensor] : tensors) TFMT_RETURN_IF_ERROR(writer.Add(name, tensor));
    return writer.Commit();
  }
  std::vector<Export> exports;
  for (const auto& named : tensors) {
    const Tensor& tensor = named.second;
    if (tensor.quantization() != nullptr) return ScalesWouldBeLost(type, named.first);
    TFMT_RETURN_IF_ERROR(
        Within(Cat("tensor ", Quoted(named.first)), CheckDropsAttributes(tensor, allow)));
    TFMT_ASSIGN_OR_RETURN(Layout layout, Within(Cat("tensor ", Quoted(named.first)),
                                                ExportedLayout(type, tensor.layout())));
    exports.push_back({named.first, std::move(layout), [&tensor] { return tensor; }});
  }
  return SaveExports({.path = path, .type = type, .metadata = AsTyped(metadata), .allow = allow},
                     exports)
      .status();
}

}  // namespace tfmt
