#include "io/foreign/folder/methods/settings.h"

#include <algorithm>
#include <set>

namespace tfmt {
namespace {

// MLX writes no quant_method.
constexpr std::string_view kMlxName = "MLX";

absl::StatusOr<Method> MethodNamed(std::string_view name) {
  const std::pair<std::string_view, Method> methods[] = {
      {"gptq", GptqMethod()},
      {"awq", AwqMethod()},
      {"auto-round", AutoRoundMethod()},
      {"compressed-tensors", CompressedTensorsMethod()},
      {"fp8", Fp8Method()},
      {"fbgemm_fp8", Fp8Method()},
      {"mxfp8", Fp8Method()},
      {"mxfp4", Mxfp4Method()},
      {"modelopt", ModelOptMethod()},
      {"bitsandbytes", BitsAndBytesMethod()},
      {kMlxName, MlxMethod()}};
  for (const auto& [own, method] : methods) {
    if (own == name) return method;
  }
  if (name.empty()) return Invalid("it names no quant_method");
  return Invalid("tfmt does not know the quant_method ", Quoted(name));
}

std::string MethodNameOf(const std::string& place, const Config& config) {
  for (const char* key : {"quant_method", "method"}) {
    std::string name = config.Text(key);
    if (name == "modelopt_fp8" || name == "modelopt_fp4") return "modelopt";
    if (!name.empty()) return name;
  }
  if (place == kQuantizeConfigFile) return "gptq";
  if (place == kAwqConfigFile) return "awq";
  if (place == kModelOptConfigFile || config.Object("producer").Text("name") == "modelopt" ||
      !config.Json("quant_algo").empty()) {
    return "modelopt";
  }
  if (!config.Json("load_in_4bit").empty()) return "bitsandbytes";
  return std::string(config.Integer("bits") ? kMlxName : "");
}

// The same text for JSON values that differ only in spacing, letter case, nulls and order of keys.
std::string ComparableJson(const std::string& json, int depth = 0) {
  constexpr int kDeepest = 8;
  if (!json.starts_with('{') || depth == kDeepest) {
    std::string text = LowerCase(json);
    std::erase_if(text, [](char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; });
    return text;
  }
  const Config object = Config::Parse(json).value_or(Config());
  std::set<std::string> members;
  for (const auto& [key, value] : object.members()) {
    if (value != "null") members.insert(Cat(key, ":", ComparableJson(value, depth + 1), ","));
  }
  std::string text = "{";
  for (const std::string& member : members) text += member;
  return text + "}";
}

// Whether the key bears on what the arrays mean. Real folders differ in the others between files.
bool DecidesMeaning(std::string_view key) {
  constexpr std::string_view kKeys[] = {
      "bits",         "group_size",     "sym",           "format",     "checkpoint_format",
      "dynamic",      "packing_format", "extra_config",  "quant_algo", "quantized_layers",
      "expert_dtype", "scale_fmt",      "config_groups", "mode",       "weight_block_size"};
  return std::find(std::begin(kKeys), std::end(kKeys), key) != std::end(kKeys);
}

absl::Status AddSetting(const std::string& key, const std::string& json, bool decides,
                        Config& config) {
  const std::string before(config.Json(key));
  if (before.empty() || before == "null") {
    config.Set(key, json);
  } else if (decides && json != "null" && ComparableJson(before) != ComparableJson(json)) {
    return Invalid("the folder gives two different values for ", Quoted(key));
  }
  return absl::OkStatus();
}

// Gives the keys of older and nested forms the names and places that they have in config.json.
absl::StatusOr<Config> InUsualForm(const Config& config) {
  Config usual;
  for (const auto& [key, json] : config.members()) {
    const Config inner = key == "quantization" ? config.Object(key) : Config();
    for (const auto& [inner_key, inner_json] : inner.members())
      TFMT_RETURN_IF_ERROR(AddSetting(inner_key, inner_json, true, usual));
    if (!inner.empty()) continue;
    std::string name = key;
    if (key == "w_bit") name = "bits";
    if (key == "q_group_size") name = "group_size";
    TFMT_RETURN_IF_ERROR(AddSetting(name, json, true, usual));
  }
  return usual;
}

struct CheckedDescription {
  std::string method;
  Config config;
};

absl::StatusOr<CheckedDescription> CheckDescription(const RawArrays& arrays,
                                                    const QuantizationDescription& description) {
  const std::string& place = description.place;
  if (!place.ends_with("quantization_config") && !place.ends_with("quantization") &&
      !place.ends_with(".json")) {
    return Invalid("tfmt does not read a quantization from this key");
  }
  TFMT_ASSIGN_OR_RETURN(const Config written, Config::Parse(description.json));
  TFMT_ASSIGN_OR_RETURN(Config config, InUsualForm(written));
  std::string name = MethodNameOf(place, config);
  TFMT_ASSIGN_OR_RETURN(const Method method, MethodNamed(name));
  TFMT_RETURN_IF_ERROR(method.check_keys(arrays, config));
  return CheckedDescription{std::move(name), std::move(config)};
}

}  // namespace

absl::StatusOr<QuantizationSettings> ReadSettings(
    const RawArrays& arrays, const std::vector<QuantizationDescription>& descriptions) {
  std::vector<CheckedDescription> all;
  for (const QuantizationDescription& each : descriptions) {
    TFMT_ASSIGN_OR_RETURN(all.emplace_back(),
                          Within(Cat("in ", Quoted(each.place)), CheckDescription(arrays, each)));
  }
  // mlx-lm leaves the description of the model that it converted beside its own.
  const auto is_mlx = [](const CheckedDescription& each) { return each.method == kMlxName; };
  const bool has_mlx = std::any_of(all.begin(), all.end(), is_mlx);
  if (has_mlx) std::erase_if(all, std::not_fn(is_mlx));
  QuantizationSettings settings = {*MethodNamed(all[0].method), {}};
  for (const auto& [method, config] : all) {
    if (method != all[0].method)
      return Invalid("the folder describes both ", all[0].method, " and ", method);
    for (const auto& [key, json] : config.members())
      TFMT_RETURN_IF_ERROR(AddSetting(key, json, has_mlx || DecidesMeaning(key), settings.config));
  }
  return settings;
}

}  // namespace tfmt
