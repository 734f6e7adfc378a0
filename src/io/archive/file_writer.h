// The writers behind ArchiveWriter, whose methods these share.

#ifndef TFMT_IO_ARCHIVE_FILE_WRITER_H_
#define TFMT_IO_ARCHIVE_FILE_WRITER_H_

#include "io/foreign/export.h"

namespace tfmt {

class FileWriter {
 public:
  virtual ~FileWriter() = default;

  virtual absl::Status Add(std::string_view name, const Tensor& tensor, const StoreAs& as) = 0;
  virtual absl::Status AddUnknown(std::string_view name, const UnknownArray& array,
                                  const Tensor& bytes) = 0;
  virtual absl::Status AddSequences(std::string_view name, const SequenceBatch& batch,
                                    const StoreAs& as) = 0;
  virtual absl::Status AddSet(std::string_view name, const TensorSet& set,
                              const Storage& buffer) = 0;
  virtual absl::Status AddPiece(std::string_view name, const Tensor& piece, DimSpan origin,
                                DimSpan shape) = 0;
  virtual absl::Status AddOpaque(std::string_view name, std::string_view key,
                                 const Storage& bytes) = 0;
  virtual absl::Status SetTypedMetadata(TypedMetadata metadata) = 0;
  virtual absl::Status Commit() = 0;
};

// These check no values. ArchiveWriter and conversions do that before they add a tensor.

absl::StatusOr<std::unique_ptr<FileWriter>> CreateTfmtWriter(const ExportTarget& target,
                                                             bool is_part = false);

// For all other types.
absl::StatusOr<std::unique_ptr<FileWriter>> CreateExportWriter(ExportTarget target);

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_FILE_WRITER_H_
