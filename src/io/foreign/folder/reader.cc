// Reading a folder's weights and its config into one catalog.

#include <filesystem>
#include <fstream>
#include <iomanip>

#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/join.h"
#include "io/foreign/folder/weight_files.h"

namespace tfmt {
namespace {

// A model's top folder in a download cache has the files of each revision in a folder of their own.
std::string CurrentRevision(const std::string& folder) {
  std::error_code ignored;
  std::string revision;
  const std::string reference = folder + "/refs/main";
  constexpr int kLongestRevision = 64;
  if (std::filesystem::is_regular_file(reference, ignored))
    std::ifstream(reference) >> std::setw(kLongestRevision) >> revision;
  const std::string snapshot = Cat(folder, "/snapshots/", revision);
  const bool usable = !revision.empty() && revision.find_first_of("/.") == std::string::npos;
  return usable && std::filesystem::is_directory(snapshot, ignored) ? snapshot : folder;
}

}  // namespace

absl::StatusOr<Catalog> ReadFolderCatalog(const std::string& path, Source::Access access,
                                          PathReader read) {
  const std::string place = CurrentRevision(WithoutFinalSlashes(path));
  TFMT_ASSIGN_OR_RETURN(const std::string name, FindWeights(place));
  const std::string weights = Cat(place, "/", name);
  TFMT_ASSIGN_OR_RETURN(const auto file, Source::Open({{weights}}, access));
  TFMT_ASSIGN_OR_RETURN(Catalog catalog, Within(Quoted(name), read(file, weights)));
  if (catalog.type != FileType::kSafetensors)
    return Invalid(Quoted(name), " is not a safetensors file");
  std::error_code ignored;
  auto folder = std::make_shared<ModelFolder>();
  folder->path = IsUrl(place) ? place : std::filesystem::absolute(place, ignored).string();
  TFMT_ASSIGN_OR_RETURN(folder->config, Config::Read(Cat(place, "/", kConfigFile)));
  TFMT_ASSIGN_OR_RETURN(folder->quantization_files, ReadQuantizationFiles(place));
  JoinFolderLayers(place, DescriptionsOf(folder->config, folder->quantization_files), catalog);
  folder->raw = !catalog.raw_because.empty();
  for (size_t i = 0; i < catalog.names.size(); ++i) {
    const Layout& layout = *catalog.entries[i].variants[0].layout;
    if (layout.is_encoded()) folder->joined[catalog.names[i]] = layout.format();
  }
  folder->original_arrays = catalog.original_arrays;
  catalog.type = FileType::kFolder;
  catalog.folder = std::move(folder);
  return catalog;
}

}  // namespace tfmt
