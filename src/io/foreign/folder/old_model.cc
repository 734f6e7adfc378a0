#include "io/foreign/folder/old_model.h"

#include <algorithm>
#include <filesystem>

#include "base/loss.h"

namespace tfmt {
namespace {

// A config.json with none of these is some other program's.
constexpr const char* kKeysOfModels[] = {
    "model_type",           "architectures",       "architecture", "_class_name",
    "transformers_version", "torch_dtype",         "hidden_size",  "vocab_size",
    "num_hidden_layers",    "quantization_config", "quantization"};

// Lists the top of the folder, and the subfolders in which a model can have files.
std::set<std::string> FilesOfOutput(const std::string& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator
           entry(folder, std::filesystem::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    const std::string base = entry->path().filename();
    const bool hidden = base.starts_with('.');
    if (hidden || (entry.depth() == 0 && !IsSubfolderOfAModel(base)))
      entry.disable_recursion_pending();
    if (!hidden && !std::filesystem::is_directory(entry->symlink_status(ignored)))
      names.insert(entry->path().lexically_relative(folder));
  }
  return names;
}

class ReplacementPlanner {
 public:
  explicit ReplacementPlanner(const NewModel& model)
      : model_(model),
        files_(FilesOfOutput(model.folder)),
        onto_source_(model.source != nullptr &&
                     FileId::Of(model.source->path) == FileId::Of(model.folder)),
        described_(model.source != nullptr &&
                   (NameIsTaken(Cat(model.source->path, "/", kConfigFile)) ||
                    NameIsTaken(Cat(model.source->path, "/", kAdapterConfigFile)))) {
    for (const SideFile& file : model.side_files.files) carried_.insert(file.name);
    carried_.insert(model.own_files.begin(), model.own_files.end());
  }

  absl::StatusOr<Replacement> Plan() && {
    TFMT_RETURN_IF_ERROR(JudgeWeights());
    TFMT_RETURN_IF_ERROR(JudgeConfig());
    plan_.name = ChooseName();
    TFMT_RETURN_IF_ERROR(JudgeOtherWeights());
    TFMT_RETURN_IF_ERROR(JudgeDescriptions());
    for (const SideFile& file : model_.side_files.files) TFMT_RETURN_IF_ERROR(JudgeCopy(file));
    if (!plan_.kept.empty())
      plan_.notes.push_back(Cat("the output folder keeps its own ", SomeFilesText(plan_.kept)));
    return std::move(plan_);
  }

 private:
  std::string PathOf(const std::string& name) const { return Cat(model_.folder, "/", name); }

  bool IsInput(const std::string& name) const {
    const std::optional<FileId> id = FileId::Of(PathOf(name));
    return id && std::count(model_.input_files.begin(), model_.input_files.end(), *id) > 0;
  }

  template <typename... Parts>
  absl::Status CheckOverwrite(const Parts&... cause) const {
    return CheckAllowed(model_.allow, Loss::kOverwrite, Quoted(model_.label), " ", cause...,
                        "; name another folder");
  }

  // The weights that a runtime would load from the folder now. A file of an unusual name is the
  // user's own, unless the save writes that name, or reads that file and finds a config beside it.
  std::string FindOldWeights() const {
    std::string found = FindWeights(model_.folder).value_or("");
    const std::optional<WeightsName> name = WeightsName::Of(found);
    if (!name || name->is_usual() || name == model_.source_name) return found;
    const std::set<std::string> own = FilesOfWeights(model_.folder, found);
    const bool read =
        std::any_of(own.begin(), own.end(), [&](const std::string& file) { return IsInput(file); });
    if (read && files_.contains(kConfigFile)) return found;
    return model_.source_name && files_.contains(model_.source_name->File(0, 1))
               ? model_.source_name->File(0, 1)
               : "";
  }

  absl::Status JudgeWeights() {
    const std::string found = FindOldWeights();
    if (found.empty()) return absl::OkStatus();
    old_name_ = WeightsName::Of(found);
    std::vector<std::string> unread;
    for (const std::string& name : FilesOfWeights(model_.folder, found)) {
      plan_.obsolete.insert(name);
      plan_.mode &= ModeOf(PathOf(name));
      if (name.ends_with(".json")) continue;
      if (!IsInput(name)) {
        unread.push_back(name);
      } else if (onto_source_ || model_.source == nullptr) {
        reads_old_ = true;
      }
    }
    same_model_ =
        (reads_old_ && unread.empty()) || model_.IsAt(model_.folder) || model_.IsAt(PathOf(found));
    if (same_model_) return absl::OkStatus();
    other_model_ = true;
    if (reads_old_)
      return CheckOverwrite("has more weights than the input, and ", SomeFilesText(unread),
                            " would be lost");
    return CheckOverwrite("holds another model in ", Quoted(found),
                          ", which would be lost with its config and tokenizer");
  }

  // Decides whether the folder's config is a model's, and whether it can serve the new weights.
  absl::Status JudgeConfig() {
    const absl::StatusOr<Config> own = Config::Read(PathOf(kConfigFile));
    const Config config = own.value_or(Config());
    const Config theirs = model_.source != nullptr ? model_.source->config : Config();
    const bool is_the_inputs = onto_source_ || reads_old_;
    if (is_the_inputs) TFMT_RETURN_IF_ERROR(own.status());
    const bool is_a_models =
        std::any_of(std::begin(kKeysOfModels), std::end(kKeysOfModels),
                    [&](const char* key) { return !config.Json(key).empty(); });
    const bool same_keys =
        own.ok() && described_ &&
        std::all_of(config.members().begin(), config.members().end(),
                    [&](const auto& member) { return !theirs.Json(member.first).empty(); });
    foreign_config_ = files_.contains(kConfigFile) && !is_the_inputs && !is_a_models &&
                      !(same_keys && (old_name_ || config.members() == theirs.members()));
    if (foreign_config_) {
      TFMT_RETURN_IF_ERROR(
          CheckOverwrite("has a config.json that is no model's, which would be lost or be taken "
                         "for this model's"));
    } else if (const std::string misfit = is_the_inputs ? "" : WhyConfigMisfits(config, theirs);
               !misfit.empty()) {
      other_model_ = true;
      TFMT_RETURN_IF_ERROR(
          CheckOverwrite("has a config that is not the input's, and would be lost: ", misfit));
    }
    keeps_descriptions_ = is_the_inputs || (!described_ && !other_model_);
    plan_.has_config = keeps_descriptions_ && !foreign_config_ &&
                       (files_.contains(kConfigFile) || files_.contains(kAdapterConfigFile));
    if (plan_.has_config) plan_.config = config;
    return absl::OkStatus();
  }

  std::string WhyConfigMisfits(Config config, const Config& theirs) const {
    const bool equal = described_ && config.members() == theirs.members();
    const bool quantized = !TakeQuantization(config).empty() ||
                           std::any_of(files_.begin(), files_.end(), IsQuantizationFile);
    if (!described_ && model_.has_raw_arrays && (quantized || (!same_model_ && !config.empty())))
      return "the input has quantized arrays, which only its own config can explain";
    // This is what giving the two folders in the wrong order looks like.
    if (same_model_ && model_.copies_codes && !quantized && files_.contains(kConfigFile))
      return "it describes unquantized weights, which the input's quantized ones would replace";
    if (same_model_ || equal) return "";
    if (quantized) return "it describes quantized weights";
    const std::string type = config.Text("model_type");
    const bool other_type = !theirs.empty() && !type.empty() && type != theirs.Text("model_type");
    return other_type ? Cat("it is for a model of the type ", Quoted(type)) : "";
  }

  WeightsName ChooseName() const {
    if (model_.source_name && (described_ || !same_model_)) return *model_.source_name;
    if (old_name_ && (same_model_ || reads_old_)) return *old_name_;
    if (!plan_.config.Json("_class_name").empty()) return {kDiffusersStem};
    return {plan_.has_config && !files_.contains(kConfigFile) ? kAdapterStem : kTransformersStem};
  }

  // A file is weights if it would be that to any of the runtimes.
  FileRole RoleInOutput(const std::string& name) const {
    for (const char* stem : {kTransformersStem, kDiffusersStem, kAdapterStem}) {
      if (RoleOfFile(model_.folder, name, {stem}) == FileRole::kWeights) return FileRole::kWeights;
    }
    return RoleOfFile(model_.folder, name, plan_.name);
  }

  // A folder that is converted onto itself keeps the copies that it came with.
  absl::Status JudgeOtherWeights() {
    const bool keeps_copies = reads_old_ && same_model_;
    std::vector<std::string> stale;
    std::vector<std::string> unconverted;
    for (const std::string& name : files_) {
      if (plan_.obsolete.contains(name) || carried_.contains(name) ||
          RoleInOutput(name) != FileRole::kWeights)
        continue;
      if (!keeps_copies || WeightsName::Of(name) == plan_.name) {
        stale.push_back(name);
      } else if (RoleOfFile(model_.folder, name, plan_.name) == FileRole::kWeights) {
        unconverted.push_back(name);
      }
    }
    if (!unconverted.empty())
      plan_.notes.push_back(
          Cat("the folder keeps other copies of the weights, which are not converted: ",
              SomeFilesText(unconverted)));
    if (stale.empty()) return absl::OkStatus();
    plan_.obsolete.insert(stale.begin(), stale.end());
    if (!old_name_ && std::none_of(stale.begin(), stale.end(),
                                   [&](const std::string& name) { return IsInput(name); })) {
      other_model_ = true;
      keeps_descriptions_ = plan_.has_config = false;
      plan_.config = Config();
    }
    return CheckOverwrite("has other weights in ", SomeFilesText(stale), ", which would be lost",
                          other_model_ ? " with their config and tokenizer" : "");
  }

  absl::Status JudgeDescriptions() {
    std::vector<std::string> stale;
    for (const std::string& name : files_) {
      if (carried_.contains(name) || IsInput(name)) continue;
      const FileRole role = RoleInOutput(name);
      if (role == FileRole::kExport && other_model_ && !reads_old_) plan_.obsolete.insert(name);
      if (role != FileRole::kDescription || (name == kConfigFile && foreign_config_)) continue;
      // The save writes those that are still true. Only raw arrays keep theirs unread.
      if (IsQuantizationFile(name)) {
        if (!(reads_old_ && model_.has_raw_arrays)) plan_.obsolete.insert(name);
      } else if (!keeps_descriptions_) {
        plan_.obsolete.insert(name);
        if (name != kConfigFile || model_.source == nullptr ||
            !NameIsTaken(Cat(model_.source->path, "/", name)))
          stale.push_back(name);
      }
    }
    if (stale.empty()) return absl::OkStatus();
    return CheckOverwrite("has ", SomeFilesText(stale),
                          " of a model, which the input lacks, and which would be lost");
  }

  bool IsNoFolder(const std::string& name) const {
    std::error_code ignored;
    const auto status = std::filesystem::symlink_status(PathOf(name), ignored);
    return std::filesystem::exists(status) && !std::filesystem::is_directory(status);
  }

  // The file of the output that has this name, or the name of a subfolder on its way.
  std::string FindObstacle(const std::string& name) const {
    for (size_t end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
      if (IsNoFolder(name.substr(0, end))) return name.substr(0, end);
    }
    return NameIsTaken(PathOf(name)) ? name : "";
  }

  absl::Status JudgeCopy(const SideFile& file) {
    const std::string obstacle = FindObstacle(file.name);
    if (!obstacle.empty() && !plan_.obsolete.contains(obstacle)) {
      const bool is_file = obstacle == file.name && IsNoFolder(obstacle);
      if (is_file && HasSameBytes(file, PathOf(obstacle))) return absl::OkStatus();
      if (file.role == FileRole::kOther) {
        if (plan_.kept.empty() || plan_.kept.back() != obstacle) plan_.kept.push_back(obstacle);
        return absl::OkStatus();
      }
      if (!is_file) {
        return absl::AlreadyExistsError(Cat(Quoted(model_.label), " has no room for the model's ",
                                            Quoted(file.name), ", since its own ", Quoted(obstacle),
                                            " would be lost; move that, or name another folder"));
      }
      const bool is_earlier_copy = file.role == FileRole::kDescription ||
                                   (same_model_ && file.name.find('/') != std::string::npos);
      if (!is_earlier_copy)
        TFMT_RETURN_IF_ERROR(
            CheckOverwrite("has a different ", Quoted(file.name), ", which would be lost"));
    }
    plan_.copies.push_back(file);
    return absl::OkStatus();
  }

  const NewModel& model_;
  std::set<std::string> files_;
  std::set<std::string> carried_;  // The names of the side files that the save writes.
  bool onto_source_;               // The output is the input's folder.
  bool described_;                 // The input is a folder with a config.
  std::optional<WeightsName> old_name_;
  bool reads_old_ = false;  // The input is the old weights, or some of them.
  bool same_model_ = false;
  bool other_model_ = false;  // Neither this nor the last is set if the folder has no model.
  bool foreign_config_ = false;
  bool keeps_descriptions_ = false;
  Replacement plan_;
};

}  // namespace

bool NewModel::IsAt(const std::string& path) const {
  const absl::StatusOr<Archive> archive = Archive::Open(path);
  if (!archive.ok()) return false;
  Shapes found;
  for (const std::string& name : archive->names()) {
    const StoredTensor stored = *archive->Describe(name);
    found[name] = Dims(stored.layout.shape().begin(), stored.layout.shape().end());
  }
  return std::count(forms.begin(), forms.end(), found) > 0;
}

absl::StatusOr<Replacement> PlanReplacement(const NewModel& model) {
  return ReplacementPlanner(model).Plan();
}

}  // namespace tfmt
