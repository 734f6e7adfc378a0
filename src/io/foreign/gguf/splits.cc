#include "io/foreign/gguf/splits.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/loss.h"
#include "io/foreign/gguf/gguf.h"
#include "io/system/atomic_folder.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

std::string FileNameOf(const std::string& path) { return std::filesystem::path(path).filename(); }

// The name of the file `number` of a model that has `count` files.
std::string GgufFileName(const std::string& path, int64_t number, int64_t count) {
  return FileNameOf(count == 1 ? path : SplitPath(path, number, count));
}

// The split models that have the same name as a new one of `count` files: each one's first file, by
// its number of files.
std::map<int64_t, std::string> OldSplitModels(const std::string& path, int64_t count) {
  constexpr std::string_view kEnd = "00000.gguf";
  constexpr std::string_view kSuffix = "-00001-of-00000.gguf";
  const std::string first = FileNameOf(SplitPath(path, 0, count));
  const std::string whole = first.substr(0, first.size() - kSuffix.size()) + ".gguf";
  std::map<int64_t, std::string> models;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(DirectoryOf(path), error), end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.size() != first.size()) continue;
    const int64_t old =
        ParseInteger(name.substr(name.size() - kEnd.size(), kEnd.find('.'))).value_or(0);
    if (old > 1 && name == SplitPath(whole, 0, old)) models[old] = name;
  }
  return models;
}

// The names of the files that hold an old model of the target's name, in one file or in splits,
// which the new one replaces. An input stays if the new files have other names.
absl::StatusOr<std::set<std::string>> ObsoleteGgufFiles(const ExportTarget& target, int64_t count) {
  const std::string folder = DirectoryOf(target.path) + "/";
  const auto is_input = [&](const std::string& name) {
    return std::count(target.input_files.begin(), target.input_files.end(),
                      FileId::Of(folder + name)) > 0;
  };
  const std::string first = GgufFileName(target.path, 0, count);
  std::set<std::string> obsolete;
  const auto add = [&](const std::string& old_first, int64_t old_count) -> absl::Status {
    if (old_first != first && is_input(old_first)) return absl::OkStatus();
    if (std::error_code ignored; std::filesystem::is_directory(folder + old_first, ignored))
      return SystemError("replace", folder + old_first, EISDIR);
    for (int64_t number = 0; number < old_count; ++number)
      obsolete.insert(GgufFileName(old_first, number, old_count));
    return CheckAllowed(target.allow, Loss::kOverwrite, Quoted(old_first),
                        " holds a model of the same name as the output, ",
                        "which would be lost; delete it, or choose another name");
  };
  const std::string whole = FileNameOf(target.path);
  if (count > 1 && whole != first && NameIsTaken(folder + whole))
    TFMT_RETURN_IF_ERROR(add(whole, 1));
  for (const auto& [old_count, old_first] : OldSplitModels(target.path, count))
    TFMT_RETURN_IF_ERROR(add(old_first, old_count));
  return obsolete;
}

// The first file comes last and goes first, so a model exists only when it is whole.
absl::Status SaveSeveralFiles(const ExportTarget& target, const TypedMetadata& metadata,
                              const std::vector<absl::Span<const Export>>& splits,
                              GgufFileWriter write) {
  const int64_t count = std::ssize(splits);
  TFMT_ASSIGN_OR_RETURN(const auto files, AtomicFolder::CreateFilesFor(target.path));
  files->SetWatcher(target.watcher);
  TFMT_ASSIGN_OR_RETURN(const auto obsolete, ObsoleteGgufFiles(target, count));
  unsigned mode = DEFFILEMODE & ModeOf(target.path) & target.PrivateMode();
  for (const std::string& name : obsolete) mode &= ModeOf(Cat(files->target(), "/", name));
  for (int64_t number = 0; number < count; ++number) {
    TFMT_RETURN_IF_ERROR(
        files->AddFile(GgufFileName(target.path, number, count), mode, [&](TemporaryFile& file) {
          return write(file, count == 1 ? metadata : MetadataOfSplit(metadata, splits, number),
                       splits[number]);
        }));
  }
  // Another save of this name may finish first.
  const ExportTarget place = {.path = Cat(files->target(), "/", FileNameOf(target.path)),
                              .type = target.type,
                              .allow = target.allow,
                              .input_files = target.input_files};
  return files->Commit([place, count] { return ObsoleteGgufFiles(place, count); });
}

}  // namespace

TypedMetadata MetadataOfSplit(const TypedMetadata& metadata,
                              const std::vector<absl::Span<const Export>>& splits, int64_t number) {
  const auto tensor_count = static_cast<int32_t>(splits.back().end() - splits.front().begin());
  TypedMetadata own = number == 0 ? metadata : TypedMetadata{{}, metadata.gguf_version};
  if (const MetadataValue* alignment = FindValue(metadata, kAlignmentKey))
    SetValue(own, kAlignmentKey, *alignment);
  SetValue(own, kSplitNumberKey, {std::vector{static_cast<uint16_t>(number)}});
  SetValue(own, kSplitCountKey, {std::vector{static_cast<uint16_t>(splits.size())}});
  SetValue(own, kSplitTensorsKey, {std::vector{tensor_count}});
  return own;
}

absl::Status CheckSplitsTarget(const ExportTarget& target, int64_t count) {
  return ObsoleteGgufFiles(target, count).status();
}

absl::StatusOr<std::vector<std::string>> SaveGgufFiles(
    const ExportTarget& target, const TypedMetadata& metadata,
    const std::vector<absl::Span<const Export>>& splits, GgufFileWriter write) {
  const int64_t count = std::ssize(splits);
  TFMT_ASSIGN_OR_RETURN(const auto obsolete, ObsoleteGgufFiles(target, count));
  if (count > 1 || !obsolete.empty()) {
    TFMT_RETURN_IF_ERROR(SaveSeveralFiles(target, metadata, splits, write));
  } else {
    TFMT_ASSIGN_OR_RETURN(const auto file, target.OpenFile());
    TFMT_RETURN_IF_ERROR(write(*file, metadata, splits[0]));
    TFMT_RETURN_IF_ERROR(file->Commit());
  }
  if (count == 1) return std::vector<std::string>();
  return std::vector{Cat("the model is split into ", count, " files; open ",
                         Quoted(SplitPath(target.path, 0, count)))};
}

}  // namespace tfmt
