// Writing a model's folder.

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/str_format.h"
#include "core/encoding/placement.h"
#include "core/status.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/output_config.h"
#include "io/foreign/folder/side_files.h"
#include "tfmt/encoding.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

constexpr int64_t kUsualShardBytes = 5'000'000'000;

template <typename T>
Export ExportOfNumbers(std::string name, DType dtype, int64_t count,
                       std::function<T(int64_t)> number) {
  const Layout layout = *Layout::Create(dtype, {count});
  return {std::move(name), layout, [=]() -> absl::StatusOr<Tensor> {
            TFMT_ASSIGN_OR_RETURN(Tensor array, Tensor::Zeros(layout));
            for (int64_t i = 0; i < count; ++i)
              reinterpret_cast<T*>(array.storage().data)[i] = number(i);
            return array;
          }};
}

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
    if (source != nullptr && source->raw && !method_.empty()) {
      return Invalid("the input has raw arrays of another quantization, so no config could also ",
                     "describe ", method_);
    }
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

  // Only a config that was there before can describe such arrays, so it must stay as it is.
  bool WritesRawArrays() const {
    const ModelFolder* source = target_.source_folder.get();
    if (source != nullptr && !source->config.empty()) return source->raw;
    return method_.empty() &&
           std::any_of(tensors_.begin(), tensors_.end(),
                       [](const Export& tensor) { return IsRawQuantizedArray(tensor.name); });
  }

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
      if (!WritesRawArrays()) SetQuantization(own, "", tensors_, true);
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

  absl::Status WriteConfig(Config config) {
    std::map<std::string, Format> encoded;
    for (const Export& tensor : tensors_) {
      if (tensor.layout.is_encoded()) encoded[tensor.name] = tensor.layout.format();
    }
    // The input's config may say more than the formats do, as about activations.
    const ModelFolder* source = target_.source_folder.get();
    Config older;
    const bool raw = WritesRawArrays();
    if (raw || (source != nullptr && source->joined == encoded)) {
      const std::string& place = source != nullptr ? source->path : folder_.target();
      TFMT_ASSIGN_OR_RETURN(older, Config::Read(Cat(place, "/", kQuantizeConfigFile)));
    } else {
      SetQuantization(config, method_, tensors_, centered_);
    }
    if (!raw) SetModelDType(config, tensors_);
    if (!older.empty()) {
      TFMT_RETURN_IF_ERROR(CheckReplaceable(folder_, kQuantizeConfigFile, replaces_model()));
      TFMT_RETURN_IF_ERROR(AddText(kQuantizeConfigFile, older.ToString()));
    }
    return config.empty() ? absl::OkStatus() : AddText(kConfigFile, config.ToString());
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
      for (const Export& tensor : shards[shard]) AddArrays(tensor, arrays);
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

  // The arrays are loaded in the order in which they are added.
  void AddArrays(const Export& tensor, std::vector<Export>& arrays) {
    if (!tensor.layout.is_encoded()) return arrays.push_back(tensor);
    const std::string stem = tensor.name.substr(0, tensor.name.rfind('.') + 1);
    const PlanePlacement& placement = *tensor.layout.map().placement;
    for (int plane = 0; plane < std::ssize(placement.planes); ++plane) {
      const Encoding::Plane& own = placement.encoding().planes[plane];
      Dims shape = placement.PlaneShape(plane);
      if (own.name == "g_idx") shape = {shape.back()};
      const Layout layout = *Layout::Create(own.dtype, shape);
      arrays.push_back({stem + own.name, layout, [=, this, &tensor]() -> absl::StatusOr<Tensor> {
                          if (plane == 0) TFMT_RETURN_IF_ERROR(Encode(tensor));
                          TFMT_ASSIGN_OR_RETURN(const Tensor array, GetPlane(*encoded_, own.name));
                          return Reshape(array, shape);
                        }});
    }
    const DimSpan shape = tensor.layout.shape();
    const FormatParams params = tensor.layout.format()->params();
    if (method_ == "compressed_tensors") {
      arrays.push_back(ExportOfNumbers<int64_t>(stem + "weight_shape", DType::kS64, 2,
                                                [=](int64_t axis) { return shape[axis]; }));
    } else if (method_ == "gptq" && !params.contains("act_order")) {
      const int64_t size = *ParseInteger(params.at("group_size"));
      arrays.push_back(ExportOfNumbers<int32_t>(
          stem + "g_idx", DType::kS32, shape[1],
          [=](int64_t i) { return static_cast<int32_t>(size > 0 ? i / size : 0); }));
    }
  }

  absl::Status Encode(const Export& tensor) {
    encoded_.reset();
    TFMT_ASSIGN_OR_RETURN(const Tensor values, tensor.load());
    const bool lies =
        values.format() == tensor.layout.format() && IsWholeTensor(values.layout().map());
    TFMT_ASSIGN_OR_RETURN(
        encoded_, Within(Cat("tensor ", Quoted(tensor.name)),
                         lies ? absl::StatusOr<Tensor>(values) : To(values, tensor.layout)));
    if (method_ != "gptq" || !centered_) return absl::OkStatus();
    const FormatParams params = tensor.layout.format()->params();
    // Version 1 stores each zero less 1.
    const int middle =
        (1 << (*ParseInteger(params.at("bits")) - 1)) - (params.contains("version") ? 0 : 1);
    TFMT_ASSIGN_OR_RETURN(const Tensor field, GetField(*encoded_, "z"));
    TFMT_ASSIGN_OR_RETURN(const Tensor zeros, To(field, Format(), DType::kU8));
    const auto* first = static_cast<const uint8_t*>(static_cast<const void*>(zeros.data()));
    centered_ = std::all_of(first, first + zeros.layout().element_count(),
                            [&](uint8_t zero) { return zero == middle; });
    return absl::OkStatus();
  }

  const ExportTarget& target_;
  const std::vector<Export>& tensors_;
  std::string method_;
  AtomicFolder& folder_;
  std::set<std::string> old_weights_;
  std::optional<Tensor> encoded_;  // The layer whose arrays are being written.
  bool centered_ = true;
  std::vector<std::string> notes_;
};

}  // namespace

absl::StatusOr<std::vector<std::string>> SaveFolder(const ExportTarget& target,
                                                    const std::vector<Export>& tensors) {
  TFMT_ASSIGN_OR_RETURN(std::string method, FolderMethodOf(tensors));
  TFMT_ASSIGN_OR_RETURN(const auto folder, AtomicFolder::Create(target.path));
  return FolderWriter(target, tensors, std::move(method), *folder).Write();
}

}  // namespace tfmt
