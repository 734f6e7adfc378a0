#include "io/foreign/folder/output_config.h"

#include <algorithm>
#include <map>

#include "base/status.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/kept_description.h"
#include "io/foreign/folder/new_description.h"

namespace tfmt {
namespace {

constexpr const char* kModelDTypeKeys[] = {"dtype", "torch_dtype"};

// How many plain weights there are of each dtype that a config can name, by that name.
std::map<std::string, int64_t> CountWeightsByDType(const std::vector<Export>& tensors) {
  const std::map<DType, std::string> names = {
      {DType::kF16, "float16"}, {DType::kBF16, "bfloat16"}, {DType::kF32, "float32"}};
  std::map<std::string, int64_t> counts;
  for (const Export& tensor : tensors) {
    if (!tensor.layout.is_encoded() && names.contains(tensor.layout.dtype()))
      counts[names.at(tensor.layout.dtype())] += tensor.layout.element_count();
  }
  return counts;
}

// Makes the config's dtype that of most plain weights. A tower's config, such as text_config, may
// have a dtype of its own, which changes if it was the model's or if no weight has it any more.
void SetModelDType(Config& config, const std::map<std::string, int64_t>& counts,
                   std::string outer_dtype, int depth) {
  constexpr int kDeepestTower = 3;
  const std::string& most =
      std::ranges::max_element(counts, {}, [](auto& each) { return each.second; })->first;
  for (const char* key : kModelDTypeKeys) {
    const std::string own = config.Text(key);
    if (own.empty()) continue;
    if (depth == 0) outer_dtype = own;
    if (own == outer_dtype || (own.find("float") != own.npos && !counts.contains(own)))
      config.Set(key, JsonString(most));
  }
  for (const auto& [key, json] : Config::Members(config.members())) {
    if (depth == kDeepestTower || !key.ends_with("_config") || key.starts_with("quant")) continue;
    const Config before = config.Object(key);
    Config tower = before;
    SetModelDType(tower, counts, outer_dtype, depth + 1);
    if (tower.members() != before.members()) config.Set(key, tower.ToString(depth + 1));
  }
}

// Whether a plain tensor may be an array of a quantized layer, by its name or because it is a
// matrix of small numbers. Masks and tables of indices are not.
bool MayBeRawArray(const Export& tensor) {
  if (tensor.layout.is_encoded()) return false;
  const DType dtype = tensor.layout.dtype();
  const bool has_codes = IsFloat(dtype) ? BitWidth(dtype) <= 8 : BitWidth(dtype) <= 32;
  const std::string& name = tensor.name;
  return IsRawQuantizedArray(name) ||
         (has_codes && tensor.layout.rank() > 1 && !name.ends_with("bias") &&
          !name.ends_with("mask") && !name.ends_with("_ids"));
}

// The files that describe the quantization in the input folder, or else in the output folder.
absl::StatusOr<std::map<std::string, Config>> OlderDescriptionFiles(const ExportTarget& target) {
  if (target.source_folder != nullptr) return target.source_folder->quantization_files;
  std::map<std::string, Config> files;
  for (const char* name : kQuantizationFiles) {
    TFMT_ASSIGN_OR_RETURN(Config file, Config::Read(Cat(target.path, "/", name)));
    if (!file.empty()) files[name] = std::move(file);
  }
  return files;
}

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> ConfigFilesOf(const ExportTarget& target,
                                                                 const std::vector<Export>& tensors,
                                                                 const std::string& method,
                                                                 Config base, bool centered) {
  const ModelFolder* source = target.source_folder.get();
  const bool is_inputs_config = source != nullptr && !source->config.empty();
  // Only a description that was there before can explain raw arrays, so it must stay.
  const bool raw = (source != nullptr && source->raw) ||
                   (!is_inputs_config && method.empty() &&
                    std::any_of(tensors.begin(), tensors.end(), MayBeRawArray));
  if (raw && !method.empty()) {
    return Invalid("the input has raw arrays of another quantization, so no config could also ",
                   "describe ", method);
  }
  std::map<std::string, Config> files;
  if (raw || KeepsInputQuantization(target, tensors)) {
    if (!raw && !is_inputs_config) TakeQuantization(base);
    TFMT_ASSIGN_OR_RETURN(files, OlderDescriptionFiles(target));
    TFMT_RETURN_IF_ERROR(UpdateKeptDescriptions(target, tensors, method, base, files));
  } else {
    TFMT_RETURN_IF_ERROR(CheckDescribable(method, tensors));
    TakeQuantization(base);
    if (!method.empty()) {
      const std::string json =
          NewDescription(method, OutputLayersOf(tensors), centered).ToString(1);
      if (method == "mlx") base.Set("quantization", json);
      base.Set("quantization_config", json);
    }
  }
  const std::map<std::string, int64_t> counts = CountWeightsByDType(tensors);
  if (!raw && !counts.empty()) SetModelDType(base, counts, "", 0);
  if (!base.empty()) files[kConfigFile] = std::move(base);
  std::map<std::string, std::string> texts;
  for (const auto& [name, file] : files) texts[name] = file.ToString();
  return texts;
}

}  // namespace tfmt
