#include "convert/own_input.h"

#include <algorithm>
#include <fstream>
#include <set>

#include "base/status.h"
#include "convert/converted_archive.h"
#include "io/archive/internals.h"
#include "io/foreign/gguf/gguf.h"
#include "io/tfmt/tfmt_file.h"

namespace tfmt {
namespace {

// The files that are mapped at any of `addresses`. Each line of the kernel's list starts with a
// range of addresses, and ends in the path of a file if one is mapped there.
std::vector<std::string> FilesMappedAt(const std::set<uintptr_t>& addresses) {
  std::vector<std::string> paths;
  std::ifstream mappings("/proc/self/maps");
  uintptr_t first = 0;
  uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; mappings >> std::hex >> first >> dash >> end && getline(mappings, rest);) {
    const auto inside = addresses.lower_bound(first);
    const size_t path = rest.find('/');
    if (inside != addresses.end() && *inside < end && path != std::string::npos)
      paths.push_back(rest.substr(path));
  }
  return paths;
}

}  // namespace

bool IsMappedFromFile(const Tensor& tensor) {
  return !FilesMappedAt({reinterpret_cast<uintptr_t>(tensor.storage().data)}).empty();
}

std::vector<std::string> FilesBehind(const Archive& input) {
  const Catalog& catalog = ArchiveInternals::CatalogOf(input);
  std::vector<std::string> paths;
  for (const auto& source : catalog.sources) {
    for (const Source::File& file : source->files()) {
      // Another file may have taken the name since this one was opened.
      if (FileId::Of(file.path) == file.id) paths.push_back(file.path);
    }
  }
  if (!catalog.sources.empty()) return paths;
  std::set<uintptr_t> addresses;
  for (const std::string& name : input.names()) {
    const absl::StatusOr<Tensor> tensor = ArchiveInternals::Peek(input, name);
    if (tensor.ok()) addresses.insert(reinterpret_cast<uintptr_t>(tensor->storage().data));
  }
  return FilesMappedAt(addresses);
}

std::vector<FileId> IdsOf(const std::vector<std::string>& files) {
  std::vector<FileId> ids;
  for (const std::string& file : files) {
    if (const std::optional<FileId> id = FileId::Of(file)) ids.push_back(*id);
  }
  return ids;
}

bool ReplacesInput(const Archive& input, const std::vector<std::string>& files,
                   const ExportTarget& target) {
  std::vector<std::optional<FileId>> replaced = {FileId::Of(target.path)};
  if (replaced[0] && replaced[0] == ArchiveInternals::FileOf(input)) return true;
  const std::string saved = SaveTarget(target.path);
  for (const std::string& shard : ShardsListedIn(saved))
    replaced.push_back(FileId::Of(Cat(DirectoryOf(saved), "/", shard)));
  if (target.type == FileType::kGguf && files.size() > 1)
    replaced.push_back(FileId::Of(SplitPath(target.path, 0, std::ssize(files))));
  std::erase(replaced, std::nullopt);
  return std::any_of(files.begin(), files.end(), [&](const std::string& file) {
    const auto is_replaced = [&](const std::string& path) {
      return std::count(replaced.begin(), replaced.end(), FileId::Of(path)) > 0;
    };
    // A save of a folder replaces its safetensors files, and keeps other types of file.
    return is_replaced(file) ||
           (file.ends_with(".safetensors") &&
            (is_replaced(DirectoryOf(file)) || is_replaced(DirectoryOf(FollowLinks(file)))));
  });
}

absl::Status CheckIsNoShard(const Archive& input, const std::string& path) {
  const std::optional<FileId> output = FileId::Of(path);
  if (!output || output == ArchiveInternals::FileOf(input)) return absl::OkStatus();
  for (const auto& source : ArchiveInternals::CatalogOf(input).sources) {
    for (const Source::File& file : source->files()) {
      if (file.id != *output) continue;
      return AsUsageError(Invalid("writing ", Quoted(path), " would replace ", Quoted(file.path),
                                  ", which is part of the input"));
    }
  }
  return absl::OkStatus();
}

}  // namespace tfmt
