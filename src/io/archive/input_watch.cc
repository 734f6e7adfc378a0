#include "io/archive/input_watch.h"

#include <filesystem>
#include <set>

#include "io/archive/internals.h"
#include "tensor/quantization.h"
#include "tfmt/staging.h"

namespace tfmt {
namespace {

absl::Status CheckRemoteFiles(const Archive& input) {
  for (const auto& source : ArchiveInternals::CatalogOf(input).sources) {
    for (const InputFile& file : source->files()) {
      if (!file.remote) continue;
      TFMT_ASSIGN_OR_RETURN(const RemoteEntry now, file.remote->Stat());
      if (now.size == file.size && now.version == file.version) continue;
      return absl::DataLossError(
          Cat(Quoted(WithoutSecrets(file.path)), " changed while it was read; try again"));
    }
  }
  return absl::OkStatus();
}

class WatchedFiles {
 public:
  void Add(const Archive& archive) {
    const Catalog& catalog = ArchiveInternals::CatalogOf(archive);
    for (const auto& source : catalog.sources) {
      sources_.push_back(source);
      AddFiles(source->files());
    }
    if (!catalog.sources.empty()) return;
    // A list of tensors has no file of its own, but they may be mapped from some.
    for (const std::string& name : archive.names()) {
      const absl::StatusOr<Tensor> tensor = ArchiveInternals::Peek(archive, name);
      if (!tensor.ok()) continue;
      for (const Tensor* part : PartsOf(*tensor)) {
        const auto mapping = Mapping::Holding(part->storage().data);
        if (mapping != nullptr && mappings_.insert(mapping).second) AddFiles(mapping->files());
      }
    }
  }

  absl::Status Check() const {
    for (const auto& source : sources_) TFMT_RETURN_IF_ERROR(source->CheckWhole(0, source->size()));
    for (const auto& mapping : mappings_)
      TFMT_RETURN_IF_ERROR(mapping->CheckWhole(0, mapping->size()));
    // A file that was cut off may have grown back, as it does when another is copied over it.
    for (const auto& [file, written] : files_) {
      if (LastWritten(file) == written || FileId::Of(file.path) != file.id) continue;
      return absl::DataLossError(Cat(Quoted(file.path),
                                     " was cut off or changed while it was read; ",
                                     "try again when no program is writing it"));
    }
    return absl::OkStatus();
  }

 private:
  static std::filesystem::file_time_type LastWritten(const InputFile& file) {
    std::error_code ignored;
    return std::filesystem::last_write_time(file.path, ignored);
  }

  void AddFiles(const std::vector<InputFile>& files) {
    for (const InputFile& file : files) {
      if (!file.remote) files_.emplace_back(file, LastWritten(file));
    }
  }

  std::vector<std::shared_ptr<const Source>> sources_;
  std::set<std::shared_ptr<const Mapping>> mappings_;
  std::vector<std::pair<InputFile, std::filesystem::file_time_type>> files_;
};

}  // namespace

absl::Status CheckInput(const Archive& input, bool thorough) {
  for (const auto& source : ArchiveInternals::CatalogOf(input).sources)
    TFMT_RETURN_IF_ERROR(source->CheckWhole(0, thorough ? source->size() : 0));
  return thorough ? CheckRemoteFiles(input) : absl::OkStatus();
}

absl::Status WatchInputs(std::initializer_list<const Archive*> inputs,
                         absl::FunctionRef<absl::Status()> work) {
  WatchedFiles files;
  for (const Archive* input : inputs) files.Add(*input);
  TFMT_RETURN_IF_ERROR(files.Check());
  const MappingGuard guard;
  StagedSaves saves;
  absl::Status status = work();
  // This comes first, since the zeros that stood in for missing pages may have caused another
  // error.
  TFMT_RETURN_IF_ERROR(files.Check());
  if (absl::IsCancelled(status) || absl::IsUnavailable(status)) return status;
  for (const Archive* input : inputs) TFMT_RETURN_IF_ERROR(CheckRemoteFiles(*input));
  return status.ok() ? saves.Commit() : status;
}

}  // namespace tfmt
