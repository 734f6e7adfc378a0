#include "io/foreign/folder/weight_files.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "io/catalog.h"
#include "io/foreign/folder/config.h"

namespace tfmt {
namespace {

constexpr std::string_view kUsualStems[] = {kTransformersStem, kDiffusersStem, kAdapterStem};

// Chooses among safetensors files and indexes, of which there is at least one.
absl::StatusOr<std::string> ChooseWeights(const std::vector<std::string>& files) {
  const WeightsName plain = {WeightsName::Of(files[0])->stem};
  // transformers looks for a single file first, and diffusers for an index.
  std::vector<std::string> usual = {plain.File(0, 1), plain.Index()};
  if (plain.stem == kDiffusersStem) std::swap(usual[0], usual[1]);
  for (const std::string& name : usual) {
    if (plain.is_usual() && std::count(files.begin(), files.end(), name) > 0) return name;
  }
  std::vector<std::string> choices;
  std::copy_if(files.begin(), files.end(), std::back_inserter(choices),
               [](const std::string& name) { return name.ends_with(".json"); });
  if (choices.empty()) choices = files;
  if (choices.size() == 1 && WithoutShardNumbers(choices[0]) == choices[0]) return choices[0];
  return Invalid("this folder has ", Quoted(choices[0]), " and no ",
                 (plain.is_usual() ? plain : WeightsName()).Index(),
                 " to say which files make up the model; fetch that, or open one file");
}

std::set<std::string> FilesListedIn(const std::string& index) {
  std::set<std::string> files;
  const Config map = Config::Read(index).value_or(Config()).Object("weight_map");
  for (const auto& [tensor, json] : map.members()) {
    if (!json.starts_with('"') || !json.ends_with(".safetensors\"")) continue;
    const std::string file =
        std::filesystem::path(json.substr(1, json.size() - 2)).lexically_normal();
    if (!file.starts_with('/') && !file.starts_with("../")) files.insert(file);
  }
  return files;
}

}  // namespace

std::string WithoutShardNumbers(std::string_view name) {
  constexpr char kDigits[] = "0123456789";
  const size_t middle = name.rfind("-of-0");
  if (middle == std::string_view::npos || middle == 0) return std::string(name);
  const size_t start = name.find_last_not_of(kDigits, middle - 1);
  const size_t end = std::min(name.find_first_not_of(kDigits, middle + 4), name.size());
  return Cat(name.substr(0, start == std::string_view::npos ? 0 : start), name.substr(end));
}

std::optional<WeightsName> WeightsName::Of(std::string_view file) {
  constexpr std::string_view kExtension = ".safetensors";
  const size_t end = file.rfind(kExtension);
  if (end == std::string_view::npos || file.find('/') != std::string_view::npos)
    return std::nullopt;
  WeightsName name = {WithoutShardNumbers(file.substr(0, end))};
  if (const std::string rest(file.substr(end + kExtension.size())); !rest.empty()) {
    // An index has its variant after the word "index", or before it in older folders.
    absl::string_view variant = rest;
    if (!absl::ConsumeSuffix(&variant, ".json") ||
        !(absl::ConsumePrefix(&variant, ".index") || absl::ConsumeSuffix(&variant, ".index"))) {
      return std::nullopt;
    }
    name.variant = std::string(absl::StripPrefix(variant, "."));
  }
  for (const std::string_view stem : kUsualStems) {
    if (name.stem.starts_with(Cat(stem, ".")))
      return WeightsName{std::string(stem), name.stem.substr(stem.size() + 1)};
  }
  return name;
}

bool WeightsName::is_usual() const {
  return std::count(std::begin(kUsualStems), std::end(kUsualStems), stem) > 0;
}

std::string WeightsName::File(size_t number, size_t count) const {
  return Cat(stem, variant.empty() ? "" : ".", variant,
             count == 1 ? "" : absl::StrFormat("-%05d-of-%05d", number + 1, count), ".safetensors");
}

std::string WeightsName::Index() const {
  return Cat(stem, ".safetensors.index", variant.empty() ? "" : ".", variant, ".json");
}

absl::StatusOr<std::set<std::string>> VisibleNamesIn(const std::string& folder) {
  std::set<std::string> names;
  if (const std::optional<RemotePath> remote = RemotePath::Find(folder)) {
    TFMT_ASSIGN_OR_RETURN(const std::vector<RemoteEntry> entries, remote->List());
    for (const RemoteEntry& entry : entries) names.insert(entry.name);
    return names;
  }
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::string name = entry->path().filename(); name[0] != '.') names.insert(std::move(name));
  }
  if (error) return SystemError("open", folder, error.value());
  return names;
}

absl::StatusOr<std::string> FindWeights(const std::string& folder) {
  TFMT_ASSIGN_OR_RETURN(const std::set<std::string> names, VisibleNamesIn(folder));
  const auto those = [&](auto wanted) {
    std::vector<std::string> found;
    std::copy_if(names.begin(), names.end(), std::back_inserter(found), wanted);
    return found;
  };
  for (const std::string_view stem : kUsualStems) {
    const auto files = those([&](const std::string& file) {
      const std::optional<WeightsName> name = WeightsName::Of(file);
      return name && name->stem == stem;
    });
    if (!files.empty()) return ChooseWeights(files);
  }
  if (names.contains("model_index.json")) {
    return Invalid(
        "this folder is a diffusers pipeline, which has a model in each of its subfolders; ",
        "name one of those, such as ",
        Quoted(names.contains("transformer") ? "transformer" : "unet"),
        ". To convert the pipeline, copy it, and convert each model into its place in the copy");
  }
  const auto files =
      those([](const std::string& file) { return WeightsName::Of(file).has_value(); });
  if (!files.empty()) return ChooseWeights(files);
  for (const std::string_view end : {".gguf", ".bin", ".pt", ".pth"}) {
    const auto found = those([&](const std::string& file) { return file.ends_with(end); });
    if (found.empty()) continue;
    if (end == ".gguf")
      return Invalid("this folder has no safetensors file; open ", Quoted(found[0]), " itself");
    return PickleIsRefused(Cat("this folder has only a PyTorch checkpoint, ", Quoted(found[0])));
  }
  return WithErrno(absl::FailedPreconditionError("it is a directory with no safetensors file"),
                   EISDIR);
}

std::set<std::string> FilesOfWeights(const std::string& folder, const std::string& found) {
  const bool is_index = found.ends_with(".json");
  const std::string index =
      is_index ? found : WeightsName::Of(found).value_or(WeightsName()).Index();
  std::set<std::string> files = FilesListedIn(Cat(folder, "/", index));
  // An index beside a single file belongs to it, unless it leads to other weights.
  const bool leads_elsewhere =
      std::any_of(files.begin(), files.end(), [&](const std::string& file) {
        return file != found && (IsUrl(folder) ? NameIsTaken(Cat(folder, "/", file))
                                               : FileId::Of(Cat(folder, "/", file)).has_value());
      });
  if (!is_index && (leads_elsewhere || files.empty())) return {found};
  files.insert({found, index});
  return files;
}

}  // namespace tfmt
