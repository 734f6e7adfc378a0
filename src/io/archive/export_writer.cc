// Writing the types other than .tfmt one tensor at a time.

#include <algorithm>
#include <unordered_set>

#include "base/arithmetic.h"
#include "base/status.h"
#include "io/archive/file_writer.h"
#include "io/system/atomic_folder.h"
#include "io/tfmt/tfmt_file.h"
#include "io/values/losses.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

absl::Status OnlyInTfmt(std::string_view what) { return Invalid("only a .tfmt file holds ", what); }

// The header needs the size of every tensor, so they wait on disk until all are known.
class ExportWriter final : public FileWriter {
 public:
  explicit ExportWriter(ExportTarget target)
      : target_(std::move(target)),
        scratch_folder_(ScratchFolderFor(target_.file ? target_.file->target() : target_.path)) {}

  absl::Status Add(std::string_view name, const Tensor& tensor, const StoreAs& as) override {
    const Layout& asked = as.layouts.empty() ? tensor.layout() : as.layouts[0];
    const bool same_dtype = asked.dtype() == tensor.dtype();
    if (as.quantization || (same_dtype && tensor.quantization() != nullptr && !asked.is_encoded()))
      return ScalesWouldBeLost(target_.type, name);
    TFMT_RETURN_IF_ERROR(
        Within(Cat("tensor ", Quoted(name)), CheckDropsAttributes(tensor, target_.allow)));
    TFMT_ASSIGN_OR_RETURN(
        Layout held, Within(Cat("tensor ", Quoted(name)), ExportedLayout(target_.type, asked)));
    for (const Layout& layout : as.layouts) {
      if (layout.SameStructure(held)) continue;
      return OnlyInTfmt(Cat("tensor ", Quoted(name), " as ", layout.ToString(),
                            "; other types of file are row-major"));
    }
    return Hold(
        {std::string(name), std::move(held), {}, {}, !same_dtype && IsFloat(tensor.dtype())},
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

  absl::Status SetTypedMetadata(TypedMetadata metadata) override {
    target_.metadata = std::move(metadata);
    target_.is_typed = true;
    return CheckOpen();
  }

  absl::Status Commit() override {
    TFMT_RETURN_IF_ERROR(CheckOpen());
    absl::Status status = SaveExports(target_, exports_).status();
    committed_ = status.ok();
    return status;
  }

 private:
  absl::Status CheckOpen() const {
    if (!committed_ && (target_.file == nullptr || target_.file->size() == 0))
      return absl::OkStatus();
    return absl::FailedPreconditionError("Commit was already called on this writer");
  }

  // Scratch space comes in blocks that grow, since a process can have only so many mappings.
  absl::StatusOr<Storage> TakeScratch(int64_t bytes) {
    constexpr int64_t kLeastBlock = 64 << 10;
    constexpr int64_t kMostBlock = 64 << 20;
    if (block_.data == nullptr || block_.size_bytes - used_ < bytes) {
      const int64_t grown = std::clamp(2 * block_.size_bytes, kLeastBlock, kMostBlock);
      TFMT_ASSIGN_OR_RETURN(block_, AllocateOnDisk(scratch_folder_, std::max(bytes, grown)));
      used_ = 0;
    }
    const int64_t start = std::exchange(used_, RoundUp(used_ + bytes, kPayloadAlignment));
    return Storage{block_.data + start, bytes, true, block_.owner};
  }

  absl::Status Hold(Export entry, const Tensor& tensor) {
    TFMT_RETURN_IF_ERROR(CheckOpen());
    TFMT_RETURN_IF_ERROR(CheckExport(target_.type, entry));
    if (names_.contains(entry.name)) return Invalid("the name ", Quoted(entry.name), " is taken");
    TFMT_ASSIGN_OR_RETURN(const Storage room, TakeScratch(entry.layout.size_bytes()));
    TFMT_ASSIGN_OR_RETURN(Tensor held, Tensor::Wrap(entry.layout, room));
    TFMT_RETURN_IF_ERROR(Reorder(tensor, held));
    entry.load = [held] { return Tensor(held); };
    names_.insert(entry.name);
    exports_.push_back(std::move(entry));
    return absl::OkStatus();
  }

  ExportTarget target_;
  std::string scratch_folder_;
  bool committed_ = false;
  std::vector<Export> exports_;
  std::unordered_set<std::string> names_;
  Storage block_;
  int64_t used_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileWriter>> CreateExportWriter(ExportTarget target) {
  TFMT_RETURN_IF_ERROR(CheckExportMetadata(target));
  // A path that cannot be written is refused now, and not after all the work.
  if (target.type == FileType::kFolder) {
    TFMT_RETURN_IF_ERROR(AtomicFolder::Locate(target.path).status());
  } else {
    TFMT_ASSIGN_OR_RETURN(target.file, target.OpenFile());
  }
  return std::make_unique<ExportWriter>(std::move(target));
}

}  // namespace tfmt
