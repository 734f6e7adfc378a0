// Writing safetensors, npy and npz files one tensor at a time.

#include <algorithm>
#include <unordered_set>

#include "core/arithmetic.h"
#include "core/status.h"
#include "io/archive/file_writer.h"
#include "io/tfmt/tfmt_file.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

absl::Status OnlyInTfmt(std::string_view what) { return Invalid("only a .tfmt file holds ", what); }

// The header needs the size of every tensor, so they wait on disk until all are known.
class ExportWriter final : public FileWriter {
 public:
  ExportWriter(std::shared_ptr<AtomicFile> file, FileType type, Metadata metadata)
      : file_(std::move(file)), type_(type), metadata_(std::move(metadata)) {}

  absl::Status Add(std::string_view name, const Tensor& tensor, const StoreAs& as) override {
    const DType dtype = as.layouts.empty() ? tensor.dtype() : as.layouts[0].dtype();
    const bool same_dtype = dtype == tensor.dtype();
    if (as.quantization || (same_dtype && tensor.quantization() != nullptr) ||
        (as.layouts.empty() && tensor.layout().is_encoded()))
      return ScalesWouldBeLost(name);
    TFMT_ASSIGN_OR_RETURN(Layout plain, Layout::Create(dtype, tensor.shape()));
    for (const Layout& layout : as.layouts) {
      if (layout.SameStructure(plain)) continue;
      return OnlyInTfmt(
          Cat("tensor ", Quoted(name), " as ", layout.ToString(), "; the others are row-major"));
    }
    return Hold(
        {std::string(name), std::move(plain), {}, {}, !same_dtype && IsFloat(tensor.dtype())},
        tensor);
  }

  absl::Status AddUnknown(std::string_view name, const UnknownArray& array,
                          const Tensor& bytes) override {
    return Hold({std::string(name), bytes.layout(), {}, std::make_shared<UnknownArray>(array)},
                bytes);
  }

  absl::Status AddSequences(std::string_view /*name*/, const SequenceBatch& /*batch*/,
                            const StoreAs& /*as*/) override {
    return OnlyInTfmt("sequences");
  }
  absl::Status AddSet(std::string_view /*name*/, const TensorSet& /*set*/,
                      const Storage& /*buffer*/) override {
    return OnlyInTfmt("sets");
  }
  absl::Status AddPiece(std::string_view /*name*/, const Tensor& /*piece*/, DimSpan /*origin*/,
                        DimSpan /*shape*/) override {
    return OnlyInTfmt("pieces");
  }
  absl::Status AddOpaque(std::string_view /*name*/, std::string_view /*key*/,
                         const Storage& /*bytes*/) override {
    return OnlyInTfmt("opaque forms");
  }

  absl::Status Commit() override {
    TFMT_RETURN_IF_ERROR(CheckOpen());
    TFMT_RETURN_IF_ERROR(WriteExports(type_, *file_, exports_, metadata_));
    return file_->Commit();
  }

 private:
  absl::Status CheckOpen() const {
    if (file_->size() == 0) return absl::OkStatus();
    return absl::FailedPreconditionError("Commit was already called on this writer");
  }

  // Scratch space comes in blocks that grow, since a process can have only so many mappings.
  absl::StatusOr<Storage> TakeScratch(int64_t bytes) {
    constexpr int64_t kLeastBlock = 64 << 10;
    constexpr int64_t kMostBlock = 64 << 20;
    if (block_.data == nullptr || block_.size_bytes - used_ < bytes) {
      const int64_t grown = std::clamp(2 * block_.size_bytes, kLeastBlock, kMostBlock);
      TFMT_ASSIGN_OR_RETURN(block_,
                            AllocateOnDisk(DirectoryOf(file_->target()), std::max(bytes, grown)));
      used_ = 0;
    }
    const int64_t start = std::exchange(used_, RoundUp(used_ + bytes, kPayloadAlignment));
    return Storage{block_.data + start, bytes, true, block_.owner};
  }

  absl::Status Hold(Export entry, const Tensor& tensor) {
    TFMT_RETURN_IF_ERROR(CheckOpen());
    TFMT_RETURN_IF_ERROR(CheckExport(type_, entry));
    if (names_.contains(entry.name)) return Invalid("the name ", Quoted(entry.name), " is taken");
    TFMT_ASSIGN_OR_RETURN(const Storage room, TakeScratch(entry.layout.size_bytes()));
    TFMT_ASSIGN_OR_RETURN(Tensor held, Tensor::Wrap(entry.layout, room));
    TFMT_RETURN_IF_ERROR(Reorder(tensor, held));
    entry.load = [held] { return Tensor(held); };
    names_.insert(entry.name);
    exports_.push_back(std::move(entry));
    return absl::OkStatus();
  }

  std::shared_ptr<AtomicFile> file_;
  FileType type_;
  Metadata metadata_;
  std::vector<Export> exports_;
  std::unordered_set<std::string> names_;
  Storage block_;
  int64_t used_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileWriter>> CreateExportWriter(const std::string& path,
                                                               FileType type, Metadata metadata) {
  TFMT_RETURN_IF_ERROR(CheckExportMetadata(type, metadata));
  TFMT_ASSIGN_OR_RETURN(std::shared_ptr<AtomicFile> file, AtomicFile::Create(path, kTfmtShards));
  return std::make_unique<ExportWriter>(std::move(file), type, std::move(metadata));
}

absl::Status SaveExports(const std::string& path, FileType type, const std::vector<Export>& tensors,
                         const Metadata& metadata) {
  TFMT_ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path, kTfmtShards));
  TFMT_RETURN_IF_ERROR(WriteExports(type, *file, tensors, metadata));
  return file->Commit();
}

}  // namespace tfmt
