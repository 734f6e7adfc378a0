// Writing a model's folder.

#include "io/foreign/folder/writer.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "io/foreign/folder/arrays.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/output_config.h"
#include "io/foreign/folder/side_files.h"

namespace tfmt {
namespace {

constexpr int64_t kUsualShardBytes = 5'000'000'000;

// The files that hold or describe the weights of the model in a folder. A save drops those.
std::set<std::string> WeightFilesIn(const std::string& folder) {
  std::set<std::string> names;
  const Config map =
      Config::Read(Cat(folder, "/", kWeightsIndexFile)).value_or(Config()).Object("weight_map");
  for (const auto& [tensor, json] : map.members()) {
    if (json.ends_with(".safetensors\"")) names.insert(json.substr(1, json.size() - 2));
  }
  for (const char* name : {kWeightsFile, kWeightsIndexFile}) {
    std::error_code ignored;
    if (std::filesystem::exists(std::filesystem::symlink_status(Cat(folder, "/", name), ignored)))
      names.insert(name);
  }
  if (!names.empty()) names.insert(kQuantizeConfigFile);
  return names;
}

class FolderWriter {
 public:
  FolderWriter(const ExportTarget& target, const std::vector<Export>& tensors, std::string method,
               AtomicFolder& folder)
      : target_(target),
        tensors_(tensors),
        method_(std::move(method)),
        folder_(folder),
        old_weights_(WeightFilesIn(folder.target())) {}

  absl::StatusOr<std::vector<std::string>> Write() && {
    const ModelFolder* source = target_.source_folder.get();
    TFMT_ASSIGN_OR_RETURN(Config config, BaseConfig());
    if (source != nullptr)
      TFMT_RETURN_IF_ERROR(CopySideFiles(source->path, replaces_model(), folder_, notes_));
    TFMT_RETURN_IF_ERROR(WriteWeights());
    TFMT_RETURN_IF_ERROR(WriteConfig(std::move(config)));
    TFMT_RETURN_IF_ERROR(folder_.Commit(WeightFilesIn));
    return std::move(notes_);
  }

 private:
  bool replaces_model() const { return !old_weights_.empty(); }

  // The input's config, or else the one that the output has.
  absl::StatusOr<Config> BaseConfig() {
    const ModelFolder* source = target_.source_folder.get();
    TFMT_ASSIGN_OR_RETURN(Config own, Config::Read(Cat(folder_.target(), "/", kConfigFile)));
    if (source == nullptr || source->config.empty()) {
      if (own.empty()) {
        notes_.emplace_back(
            "the input has no config.json, so add the model's own settings to the "
            "folder before a runtime loads it");
      }
      return own;
    }
    if (own.members() != source->config.members())
      TFMT_RETURN_IF_ERROR(CheckReplaceable(folder_, kConfigFile, replaces_model()));
    return source->config;
  }

  absl::Status AddText(const std::string& name, const std::string& text) {
    return folder_.AddFile(
        name, [&](TemporaryFile& file) { return file.Append(text.data(), std::ssize(text)); });
  }

  absl::Status WriteConfig(Config base) {
    TFMT_ASSIGN_OR_RETURN(const auto files, ConfigFilesOf(target_, tensors_, method_,
                                                          std::move(base), arrays_.centered()));
    for (const auto& [name, text] : files) {
      if (name != kConfigFile)
        TFMT_RETURN_IF_ERROR(CheckReplaceable(folder_, name, replaces_model()));
      TFMT_RETURN_IF_ERROR(AddText(name, text));
    }
    return absl::OkStatus();
  }

  absl::Status WriteWeights() {
    TFMT_ASSIGN_OR_RETURN(const auto shards,
                          CutIntoShards(tensors_, target_.shard_size.value_or(kUsualShardBytes)));
    Metadata metadata = target_.metadata;
    metadata["format"] = method_ == "mlx" ? "mlx" : "pt";  // Their loaders look at it.
    Config weight_map;
    int64_t total_bytes = 0;
    for (size_t shard = 0; shard < shards.size(); ++shard) {
      const std::string name =
          shards.size() == 1
              ? kWeightsFile
              : absl::StrFormat("model-%05d-of-%05d.safetensors", shard + 1, shards.size());
      TFMT_RETURN_IF_ERROR(CheckReplaceable(folder_, name, old_weights_.contains(name)));
      std::vector<Export> arrays;
      for (const Export& tensor : shards[shard]) arrays_.Add(tensor, arrays);
      for (const Export& array : arrays) {
        const std::string key = JsonString(array.name);
        const size_t before = weight_map.members().size();
        weight_map.Set(key.substr(1, key.size() - 2), JsonString(name));
        if (weight_map.members().size() == before)
          return Invalid("the name ", Quoted(array.name), " is taken");
        total_bytes += array.layout.size_bytes();
      }
      TFMT_RETURN_IF_ERROR(folder_.AddFile(
          name, [&](TemporaryFile& file) { return WriteSafetensors(file, arrays, metadata); }));
    }
    const Config index({{"metadata", Config({{"total_size", Cat(total_bytes)}}).ToString(1)},
                        {"weight_map", weight_map.ToString(1)}});
    return AddText(kWeightsIndexFile, index.ToString());
  }

  const ExportTarget& target_;
  const std::vector<Export>& tensors_;
  std::string method_;
  AtomicFolder& folder_;
  std::set<std::string> old_weights_;
  FolderArrays arrays_{method_};
  std::vector<std::string> notes_;
};

}  // namespace

absl::StatusOr<int64_t> CheckFolderSave(const ExportTarget& /*target*/,
                                        const std::vector<Export>& tensors) {
  TFMT_RETURN_IF_ERROR(FolderMethodOf(tensors).status());
  int64_t bytes = 0;
  for (const Export& tensor : tensors) bytes += tensor.layout.size_bytes();
  return bytes;
}

absl::StatusOr<std::vector<std::string>> SaveFolder(const ExportTarget& target,
                                                    const std::vector<Export>& tensors) {
  TFMT_ASSIGN_OR_RETURN(std::string method, FolderMethodOf(tensors));
  TFMT_ASSIGN_OR_RETURN(const auto folder, AtomicFolder::Create(target.path));
  return FolderWriter(target, tensors, std::move(method), *folder).Write();
}

}  // namespace tfmt
