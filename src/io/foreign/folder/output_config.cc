#include "io/foreign/folder/output_config.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "core/status.h"
#include "formats/encoded/kinds.h"
#include "io/foreign/folder/folder.h"

namespace tfmt {
namespace {

std::string ParamOf(Format format, const std::string& key, const std::string& usual = "") {
  const FormatParams params = format->params();
  return params.contains(key) ? params.at(key) : usual;
}

// The layers of a model. Their names are JSON strings.
struct NamedLayers {
  explicit NamedLayers(const std::vector<Export>& tensors) {
    for (const Export& tensor : tensors) {
      if (tensor.layout.rank() < 2 || !tensor.name.ends_with(kWeightSuffix)) continue;
      std::string name =
          JsonString(tensor.name.substr(0, tensor.name.size() - kWeightSuffix.size()));
      if (!tensor.layout.is_encoded()) {
        plain.push_back(std::move(name));
        continue;
      }
      const Format format = tensor.layout.format();
      auto group = std::find_if(groups.begin(), groups.end(),
                                [&](const auto& each) { return each.first == format; });
      if (group == groups.end()) group = groups.insert(group, {format, {}});
      group->second.push_back(std::move(name));
    }
  }

  std::vector<std::pair<Format, std::vector<std::string>>> groups;
  std::vector<std::string> plain;
};

std::string JsonList(const std::vector<std::string>& items, int depth) {
  const std::string line = "\n" + std::string(size_t{2} * depth, ' ');
  return items.empty() ? "[]"
                       : Cat("[", line, "  ", absl::StrJoin(items, "," + line + "  "), line, "]");
}

Config BitsAndGroupSize(Format format) {
  return Config({{"group_size", ParamOf(format, "group_size")}, {"bits", ParamOf(format, "bits")}});
}

Config CompressedTensorsConfig(const NamedLayers& layers) {
  Config groups;
  for (const auto& [format, names] : layers.groups) {
    const std::string size = ParamOf(format, "group_size");
    // The package stores zero points only for what it calls asymmetric.
    const Config weights(
        {{"num_bits", ParamOf(format, "bits")},
         {"type", R"("int")"},
         {"strategy", size == "-1" ? R"("channel")" : R"("group")"},
         {"group_size", size == "-1" ? "null" : size},
         {"symmetric", ParamOf(format, "zero_points") == "none" ? "true" : "false"},
         {"dynamic", "false"}});
    const Config group({{"targets", JsonList(names, 4)},
                        {"weights", weights.ToString(4)},
                        {"format", R"("pack-quantized")"}});
    groups.Set(Cat("group_", groups.members().size()), group.ToString(3));
  }
  return Config({{"quant_method", R"("compressed-tensors")"},
                 {"format", R"("pack-quantized")"},
                 {"quantization_status", R"("compressed")"},
                 {"config_groups", groups.ToString(2)},
                 {"ignore", JsonList(layers.plain, 2)}});
}

Config GptqConfig(const NamedLayers& layers, bool centered) {
  const Format format = layers.groups[0].first;
  bool act_order = false;
  bool has_head = false;
  for (const auto& [own, names] : layers.groups) {
    act_order = act_order || ParamOf(own, "act_order") == "true";
    has_head = has_head || std::count(names.begin(), names.end(), R"("lm_head")") > 0;
  }
  return Config(
      {{"quant_method", R"("gptq")"},
       {"bits", ParamOf(format, "bits")},
       {"group_size", ParamOf(format, "group_size")},
       {"desc_act", act_order ? "true" : "false"},
       {"sym", centered ? "true" : "false"},
       {"lm_head", has_head ? "true" : "false"},
       {"checkpoint_format", ParamOf(format, "version") == "2" ? R"("gptq_v2")" : R"("gptq")"}});
}

Config AwqConfig(const NamedLayers& layers) {
  const Format format = layers.groups[0].first;
  return Config({{"quant_method", R"("awq")"},
                 {"bits", ParamOf(format, "bits")},
                 {"group_size", ParamOf(format, "group_size")},
                 {"zero_point", "true"},
                 {"version", R"("gemm")"},
                 {"modules_to_not_convert", JsonList(layers.plain, 2)}});
}

// A layer whose format is not the first one has a member of its own.
Config MlxConfig(const NamedLayers& layers) {
  Config config = BitsAndGroupSize(layers.groups[0].first);
  config.Set("mode", R"("affine")");
  for (size_t i = 1; i < layers.groups.size(); ++i) {
    for (const std::string& name : layers.groups[i].second) {
      config.Set(name.substr(1, name.size() - 2),
                 BitsAndGroupSize(layers.groups[i].first).ToString(2));
    }
  }
  return config;
}

// Whether one config can describe layers of both formats.
bool ShareAConfig(Format a, Format b) {
  if (a->kind() != b->kind()) return false;
  if (a->kind() != "gptq" && a->kind() != "awq") return true;
  return ParamOf(a, "bits") == ParamOf(b, "bits") &&
         ParamOf(a, "version") == ParamOf(b, "version") &&
         ParamOf(a, "group_size") == ParamOf(b, "group_size");
}

// Replaces what `config` says about quantization.
void SetQuantization(Config& config, const std::string& method, const std::vector<Export>& tensors,
                     bool centered) {
  config.Erase("quantization");
  config.Erase("quantization_config");
  if (method.empty()) return;
  const NamedLayers layers(tensors);
  const Config own = method == "gptq"  ? GptqConfig(layers, centered)
                     : method == "awq" ? AwqConfig(layers)
                     : method == "mlx" ? MlxConfig(layers)
                                       : CompressedTensorsConfig(layers);
  if (method == "mlx") config.Set("quantization", own.ToString(1));
  config.Set("quantization_config", own.ToString(1));
}

// Makes the config's dtype that of most plain weights.
void SetModelDType(Config& config, const std::vector<Export>& tensors) {
  const std::map<DType, std::string> names = {
      {DType::kF16, "float16"}, {DType::kBF16, "bfloat16"}, {DType::kF32, "float32"}};
  std::map<DType, int64_t> weights;
  for (const Export& tensor : tensors) {
    if (!tensor.layout.is_encoded() && names.contains(tensor.layout.dtype()))
      weights[tensor.layout.dtype()] += tensor.layout.element_count();
  }
  const auto most = std::max_element(weights.begin(), weights.end(),
                                     [](auto& a, auto& b) { return a.second < b.second; });
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (most != weights.end() && !config.Text(key).empty())
      config.Set(key, JsonString(names.at(most->first)));
  }
}

// Only a config that was there before can describe such arrays, so it must stay as it is.
bool WritesRawArrays(const ModelFolder* source, const std::vector<Export>& tensors,
                     const std::string& method) {
  if (source != nullptr && !source->config.empty()) return source->raw;
  return method.empty() && std::any_of(tensors.begin(), tensors.end(), [](const Export& tensor) {
           return IsRawQuantizedArray(tensor.name);
         });
}

}  // namespace

absl::Status CheckWholeGroups(Format format, DimSpan shape) {
  if (format->kind() != "compressed_tensors" || shape.empty()) return absl::OkStatus();
  const int64_t size = ParseInteger(ParamOf(format, "group_size")).value_or(-1);
  if (size < 1 || shape.back() % size == 0) return absl::OkStatus();
  return Invalid("runtimes need the last axis of ", format.name(), " to be a multiple of ", size,
                 ", but the shape is ", shape);
}

absl::Status CheckFolderFormat(Format format) {
  const std::string kind = IsBuiltInEncoding(format) ? format->kind() : "";
  if (kind == "mlx") {
    const std::string size = ParamOf(format, "group_size");
    if (size == "32" || size == "64" || size == "128") return absl::OkStatus();
    return Invalid("MLX loads only groups of 32, 64 or 128, not ", format.name());
  }
  if (kind == "compressed_tensors" || kind == "gptq" || kind == "awq") return absl::OkStatus();
  return Invalid("a folder cannot hold ", UnambiguousName(format),
                 "; convert it to compressed_tensors, awq, gptq or mlx (--format), decode it ",
                 "(--dtype bf16), or write a .tfmt file");
}

absl::StatusOr<std::string> FolderMethodOf(const std::vector<Export>& tensors) {
  const Export* first = nullptr;
  for (const Export& tensor : tensors) {
    if (!tensor.layout.is_encoded()) continue;
    if (first == nullptr) first = &tensor;
    const Format format = tensor.layout.format();
    if (!tensor.name.ends_with(kWeightSuffix) || tensor.layout.rank() < 2 ||
        (tensor.layout.rank() > 2 && format->kind() != "mlx")) {
      return Invalid("in a folder, only a matrix whose name ends in '.weight' can be quantized; ",
                     "rename tensor ", Quoted(tensor.name), ", or give it a dtype (--dtype ",
                     Quoted(tensor.name + "=bf16"), ")");
    }
    TFMT_RETURN_IF_ERROR(Within(Cat("tensor ", Quoted(tensor.name)),
                                CheckWholeGroups(format, tensor.layout.shape())));
    if (!ShareAConfig(first->layout.format(), format)) {
      return Invalid("one config cannot describe both ", first->layout.format().name(), " of ",
                     Quoted(first->name), " and ", format.name(), " of ", Quoted(tensor.name),
                     "; give them one format (--format) whose groups divide both ",
                     first->layout.shape().back(), " and ", tensor.layout.shape().back(),
                     " columns, or write a .tfmt file");
    }
  }
  return first == nullptr ? "" : first->layout.format()->kind();
}

absl::StatusOr<std::map<std::string, std::string>> ConfigFilesOf(const ExportTarget& target,
                                                                 const std::vector<Export>& tensors,
                                                                 const std::string& method,
                                                                 Config base, bool centered) {
  const ModelFolder* source = target.source_folder.get();
  if (source != nullptr && source->raw && !method.empty()) {
    return Invalid("the input has raw arrays of another quantization, so no config could also ",
                   "describe ", method);
  }
  const bool raw = WritesRawArrays(source, tensors, method);
  if (!raw && (source == nullptr || source->config.empty()))
    SetQuantization(base, "", tensors, true);
  std::map<std::string, Format> encoded;
  for (const Export& tensor : tensors) {
    if (tensor.layout.is_encoded()) encoded[tensor.name] = tensor.layout.format();
  }
  std::map<std::string, std::string> files;
  // The input's config may say more than the formats do, as about activations.
  if (raw || (source != nullptr && source->joined == encoded)) {
    const std::string& place = source != nullptr ? source->path : target.path;
    TFMT_ASSIGN_OR_RETURN(const Config older, Config::Read(Cat(place, "/", kQuantizeConfigFile)));
    if (!older.empty()) files[kQuantizeConfigFile] = older.ToString();
  } else {
    SetQuantization(base, method, tensors, centered);
  }
  if (!raw) SetModelDType(base, tensors);
  if (!base.empty()) files[kConfigFile] = base.ToString();
  return files;
}

}  // namespace tfmt
