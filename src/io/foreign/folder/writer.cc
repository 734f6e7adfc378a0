// Writing a model's folder. A save first decides every file, which is all that a dry run does, and
// then writes them.

#include "io/foreign/folder/writer.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/loss.h"
#include "io/foreign/folder/arrays.h"
#include "io/foreign/folder/old_model.h"
#include "io/foreign/folder/output_config.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

constexpr int64_t kUsualShardBytes = 5'000'000'000;

NewModel::Shapes ShapesOf(const std::vector<Export>& tensors,
                          const std::map<std::string, std::string>& other_names = {}) {
  NewModel::Shapes shapes;
  for (const Export& tensor : tensors) {
    const auto other = other_names.find(tensor.name);
    shapes[other == other_names.end() ? tensor.name : other->second] =
        Dims(tensor.layout.shape().begin(), tensor.layout.shape().end());
  }
  return shapes;
}

class FolderWriter {
 public:
  FolderWriter(const ExportTarget& target, const std::vector<Export>& tensors, std::string method)
      : target_(target),
        source_(target.source_folder.get()),
        tensors_(tensors),
        method_(std::move(method)) {}

  // Returns the bytes of all the files.
  absl::StatusOr<int64_t> Decide() {
    TFMT_RETURN_IF_ERROR(DescribeModel());
    TFMT_ASSIGN_OR_RETURN(plan_, PlanReplacement(model_));
    std::erase_if(plan_.copies,
                  [&](const SideFile& file) { return target_.text_files.contains(file.name); });
    TFMT_ASSIGN_OR_RETURN(int64_t bytes, DecideWeights());
    TFMT_ASSIGN_OR_RETURN(const auto texts, TextFiles(true));
    for (const auto& [name, text] : texts) {
      TFMT_RETURN_IF_ERROR(CheckIsNoFolder(name));
      bytes += std::ssize(text);
    }
    for (const SideFile& file : plan_.copies) bytes += file.size;
    return bytes;
  }

  // Requires Decide.
  void AddJobs(Blueprint& blueprint) const {
    for (const Shard& shard : shards_) {
      blueprint.AddVolume(shard.places.size);
      for (size_t i = 0, first = 0; i < shard.tensors.size(); first = shard.ends[i++]) {
        const size_t count = shard.ends[i] - first;
        arrays_.AddJobs(shard.tensors[i], {&shard.arrays[first], count},
                        {&shard.places.offsets[first], count}, blueprint);
      }
    }
  }

  // Requires AddJobs. Returns notes for the user.
  absl::StatusOr<std::vector<std::string>> Write(Draft& draft, AtomicFolder& folder) {
    const unsigned limit = ModeLimit();
    TFMT_RETURN_IF_ERROR(CopySideFiles(model_.side_files, plan_.copies, limit, folder));
    unsigned weights_mode = DEFFILEMODE & limit & plan_.mode;
    for (const FileId& file : target_.input_files) weights_mode &= file.mode;
    for (size_t volume = 0; volume < shards_.size(); ++volume) {
      const Shard& shard = shards_[volume];
      TFMT_RETURN_IF_ERROR(folder.AddFile(shard.name, weights_mode, [&](TemporaryFile& file) {
        TFMT_RETURN_IF_ERROR(draft.Fill(volume, {&file}));
        return WriteSafetensorsHeader(file, shard.arrays, metadata_);
      }));
    }
    TFMT_ASSIGN_OR_RETURN(const auto texts, TextFiles(draft.Notes().empty()));
    for (const auto& [name, text] : texts) {
      unsigned mode = name == plan_.name.Index() ? weights_mode : DEFFILEMODE & limit;
      if (source_ != nullptr) mode &= ModeOf(Cat(source_->path, "/", name));
      TFMT_RETURN_IF_ERROR(folder.AddFile(name, mode, [&text = text](TemporaryFile& file) {
        return file.Append(text.data(), std::ssize(text));
      }));
    }
    std::vector<std::string> notes = Notes();
    // Another program may change the folder until the commit, so it is looked at again then.
    TFMT_RETURN_IF_ERROR(folder.Commit(
        [model = std::move(model_), kept = plan_.kept]() -> absl::StatusOr<std::set<std::string>> {
          TFMT_ASSIGN_OR_RETURN(Replacement now, PlanReplacement(model));
          if (now.kept == kept) return std::move(now.obsolete);
          return absl::AbortedError(
              Cat("another program changed ", Quoted(model.label), " during the save; try again"));
        }));
    return notes;
  }

 private:
  // One safetensors file.
  struct Shard {
    std::string name;
    absl::Span<const Export> tensors;
    std::vector<Export> arrays = {};
    std::vector<size_t> ends = {};  // Of each tensor's arrays.
    SafetensorsPlaces places = {};
  };

  absl::Status DescribeModel() {
    TFMT_ASSIGN_OR_RETURN(model_.folder, AtomicFolder::Locate(target_.path));
    model_.forms.push_back(ShapesOf(tensors_));
    if (!target_.old_names.empty()) model_.forms.push_back(ShapesOf(tensors_, target_.old_names));
    NewModel::Shapes& of_arrays = model_.forms.emplace_back();
    for (const Export& tensor : tensors_) {
      std::vector<Export> arrays;
      arrays_.Add(tensor, arrays);
      of_arrays.merge(ShapesOf(arrays));
    }
    model_.has_raw_arrays =
        method_.empty() && std::any_of(tensors_.begin(), tensors_.end(), [](const Export& tensor) {
          return IsRawQuantizedArray(tensor.name);
        });
    for (const auto& [name, text] : target_.text_files) model_.own_files.insert(name);
    if (source_ == nullptr) return absl::OkStatus();
    model_.copies_codes = !source_->joined.empty() &&
                          std::all_of(tensors_.begin(), tensors_.end(), [&](const Export& tensor) {
                            const auto joined = source_->joined.find(tensor.name);
                            return joined == source_->joined.end()
                                       ? !tensor.layout.is_encoded()
                                       : joined->second == tensor.layout.format();
                          });
    std::string weights = kWeightsIndexFile;
    if (source_->gives_weights) {
      TFMT_ASSIGN_OR_RETURN(weights, Within(Quoted(source_->path), FindWeights(source_->path)));
    }
    model_.source_name = WeightsName::Of(weights);
    source_is_one_file_ = !weights.ends_with(".json");
    if (FileId::Of(source_->path) == FileId::Of(model_.folder)) return absl::OkStatus();
    const auto is_earlier_save = [&](const std::string& subfolder) {
      return NameIsTaken(Cat(subfolder, "/", kWeightsIndexFile)) && model_.IsAt(subfolder);
    };
    TFMT_ASSIGN_OR_RETURN(model_.side_files,
                          ListSideFiles(source_->path, weights, model_.folder, is_earlier_save));
    return absl::OkStatus();
  }

  // Unless a size is given, only the loaders of transformers and of sharded inputs get shards.
  std::optional<int64_t> ShardSize() const {
    if (target_.shard_size) return target_.shard_size;
    const bool takes_shards =
        plan_.name.stem == kTransformersStem || (source_ != nullptr && !source_is_one_file_);
    return takes_shards ? std::optional(kUsualShardBytes) : std::nullopt;
  }

  absl::StatusOr<int64_t> DecideWeights() {
    TFMT_ASSIGN_OR_RETURN(const auto shards, CutIntoShards(tensors_, ShardSize()));
    if (plan_.name.stem == kAdapterStem && (shards.size() > 1 || !method_.empty())) {
      TFMT_RETURN_IF_ERROR(
          CheckAllowed(target_.allow, Loss::kUnloadable,
                       "PEFT loads an adapter only from one file of plain weights; leave out ",
                       shards.size() > 1 ? "the shard size" : "the format"));
    }
    metadata_ = AsText(target_.metadata);
    metadata_["format"] = method_ == "mlx" ? "mlx" : "pt";  // Their loaders look at it.
    int64_t bytes = 0;
    for (size_t shard = 0; shard < shards.size(); ++shard) {
      Shard& own =
          shards_.emplace_back(Shard{plan_.name.File(shard, shards.size()), shards[shard]});
      TFMT_RETURN_IF_ERROR(CheckIsNoFolder(own.name));
      for (const Export& tensor : own.tensors) {
        arrays_.Add(tensor, own.arrays);
        own.ends.push_back(own.arrays.size());
      }
      TFMT_ASSIGN_OR_RETURN(own.places, PlaceSafetensors(own.arrays, metadata_));
      bytes += own.places.size;
    }
    return bytes;
  }

  absl::StatusOr<std::string> IndexText() const {
    Config weight_map;
    int64_t total_bytes = 0;
    for (const Shard& shard : shards_) {
      for (const Export& array : shard.arrays) {
        const std::string key = JsonString(array.name);
        const size_t before = weight_map.members().size();
        weight_map.Set(key.substr(1, key.size() - 2), JsonString(shard.name));
        if (weight_map.members().size() == before)
          return Invalid("the name ", Quoted(array.name), " is taken");
        total_bytes += array.layout.size_bytes();
      }
    }
    return Config({{"metadata", Config({{"total_size", Cat(total_bytes)}}).ToString(1)},
                   {"weight_map", weight_map.ToString(1)}})
        .ToString();
  }

  bool SourceHasConfig() const { return source_ != nullptr && !source_->config.empty(); }

  // The index and the config's files, by name. The config says whether all zeros of GPTQ layers
  // are `centered`, which depends on the values that were written.
  absl::StatusOr<std::map<std::string, std::string>> TextFiles(bool centered) const {
    TFMT_ASSIGN_OR_RETURN(std::string index, IndexText());
    TFMT_ASSIGN_OR_RETURN(
        auto files, ConfigFilesOf(target_, tensors_, method_,
                                  SourceHasConfig() ? source_->config : plan_.config, centered));
    // The output's own description of a quantization goes with the model that it was for.
    if (source_ == nullptr && method_.empty()) {
      std::erase_if(files, [&](const auto& file) {
        return IsQuantizationFile(file.first) && plan_.obsolete.contains(file.first);
      });
    }
    // The loaders of other names take an index to mean that there are shards.
    if (shards_.size() > 1 || plan_.name == WeightsName())
      files[plan_.name.Index()] = std::move(index);
    for (const auto& [name, text] : target_.text_files) files[name] = text;
    return files;
  }

  absl::Status CheckIsNoFolder(const std::string& name) const {
    std::error_code ignored;
    if (!std::filesystem::is_directory(
            std::filesystem::symlink_status(Cat(model_.folder, "/", name), ignored)))
      return absl::OkStatus();
    return absl::AlreadyExistsError(Cat(Quoted(target_.path), " has a folder named ", Quoted(name),
                                        "; move that, or name another folder"));
  }

  // Files of a private folder stay private in an output folder that already lets others in.
  unsigned ModeLimit() const {
    if (source_ == nullptr || !FileId::Of(model_.folder)) return ACCESSPERMS;
    return ModeWithin(ModeOf(source_->path) | ~ModeOf(model_.folder));
  }

  std::vector<std::string> Notes() const {
    std::vector<std::string> notes = model_.side_files.notes;
    if (!SourceHasConfig() && !plan_.has_config && plan_.name.stem != kAdapterStem) {
      notes.emplace_back(
          "the input has no config.json, so add the model's own settings to the folder before a "
          "runtime loads it");
    }
    notes.insert(notes.end(), plan_.notes.begin(), plan_.notes.end());
    return notes;
  }

  const ExportTarget& target_;
  const ModelFolder* source_;
  const std::vector<Export>& tensors_;
  std::string method_;
  NewModel model_ = {target_.path, "", target_.allow, target_.source_folder, target_.input_files};
  bool source_is_one_file_ = false;
  Replacement plan_;
  Metadata metadata_;
  FolderArrays arrays_{target_, tensors_, method_};
  std::vector<Shard> shards_;
};

}  // namespace

absl::StatusOr<int64_t> CheckFolderSave(const ExportTarget& target,
                                        const std::vector<Export>& tensors) {
  TFMT_ASSIGN_OR_RETURN(std::string method, FolderMethodOf(tensors));
  return FolderWriter(target, tensors, std::move(method)).Decide();
}

absl::Status PlanFolder(PlannedSave& save) {
  const ExportTarget& target = save.target;
  TFMT_ASSIGN_OR_RETURN(std::string method, FolderMethodOf(save.tensors));
  const auto writer = std::make_shared<FolderWriter>(target, save.tensors, std::move(method));
  TFMT_RETURN_IF_ERROR(writer->Decide().status());
  writer->AddJobs(save.blueprint);
  save.finish = [writer, &target](Draft& draft) -> absl::StatusOr<std::vector<std::string>> {
    const unsigned mode =
        target.source_folder != nullptr ? ModeOf(target.source_folder->path) : ACCESSPERMS;
    TFMT_ASSIGN_OR_RETURN(const auto folder, AtomicFolder::Create(target.path, mode));
    folder->SetWatcher(target.watcher);
    return writer->Write(draft, *folder);
  };
  return absl::OkStatus();
}

}  // namespace tfmt
