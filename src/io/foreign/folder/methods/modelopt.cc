// NVIDIA's ModelOpt, whose quant_algo names the layout of all layers, or of each.

#include "io/foreign/folder/methods/method.h"

namespace tfmt {
namespace {

constexpr std::string_view kAlgorithmKeys =
    "quant_algo=fp8|fp8_per_channel_per_token|fp8_pb_wo|mxfp8|nvfp4|w4a16_nvfp4|mixed_precision "
    "group_size has_zero_point= pre_quant_scale=";

absl::Status CheckModelOptKeys(const RawArrays& /*arrays*/, const Config& config) {
  TFMT_RETURN_IF_ERROR(
      CheckKeys(config, Cat(kAlgorithmKeys,
                            " quant_method quant_library=modelopt producer exclude_modules ignore "
                            "quantized_layers config_groups kv_cache_scheme kv_cache_quant_algo "
                            "kv_cache_quantized_layers kv_cache_schema_version=1 "
                            "kv_cache_deployment_supported")));
  TFMT_RETURN_IF_ERROR(CheckKeysOf(config, "producer", "name version"));
  TFMT_RETURN_IF_ERROR(CheckKeysOfEach(config, "quantized_layers", kAlgorithmKeys));
  TFMT_RETURN_IF_ERROR(CheckKeysOfEach(config, "kv_cache_quantized_layers", "quant_algo"));
  return CheckConfigGroups(config);
}

// `settings` has the quant_algo and the group_size of this layer.
absl::StatusOr<Layer> ModelOptLayer(const RawArrays& arrays, const Config& settings,
                                    const std::string& name, const std::string& scale) {
  const std::string algorithm = settings.Text("quant_algo");
  const std::optional<int64_t> size = settings.Integer("group_size");
  if (algorithm == "fp8") return Fp8Layer(arrays, name, scale, {kPerTensor});
  // Fused experts are stored transposed, which only one scale for all values hides.
  if (!name.ends_with(kWeightSuffix))
    return Invalid("tfmt knows ModelOpt's fused experts, such as ", Quoted(name), ", only in FP8");
  if (algorithm == "fp8_per_channel_per_token") return Fp8Layer(arrays, name, scale, {kPerRow});
  if (algorithm == "mxfp8") return Fp8Layer(arrays, name, scale, {{1, 32}}, true);
  if (algorithm == "fp8_pb_wo") {
    const int64_t side = size.value_or(128);
    TFMT_ASSIGN_OR_RETURN(const Extents block, ParseBlock(Cat(Dims{side, side})));
    return Fp8Layer(arrays, name, scale, {block});
  }
  if (!algorithm.ends_with("nvfp4"))
    return Invalid("the config gives no quant_algo for ", Quoted(name));
  if (size.value_or(16) != 16) return Invalid("tfmt knows NVFP4 only with a group_size of 16");
  return Nvfp4Layer(arrays, name, name, name + "_scale_2", false);
}

FoundLayers ModelOptLayers(const RawArrays& arrays, const Config& config) {
  const bool mixed = config.Text("quant_algo") == "mixed_precision";
  const Config listed = config.Object("quantized_layers");
  // The list may name a module that holds the layer, such as all experts.
  const auto listed_settings = [&](std::string name) {
    while (!name.empty() && listed.Json(name).empty()) {
      const size_t dot = name.rfind('.');
      name.resize(dot == std::string::npos ? 0 : dot);
    }
    return listed.Object(name);
  };
  return EachLayer(arrays, "weight_scale", [&](const std::string& stem) -> FoundLayer {
    const std::string name =
        stem.ends_with('_') ? stem.substr(0, stem.size() - 1) : stem + "weight";
    const std::string scale = stem + "weight_scale";
    if (mixed) return ModelOptLayer(arrays, listed_settings(name), name, scale);
    return ModelOptLayer(arrays, config, name, scale);
  });
}

}  // namespace

Method ModelOptMethod() { return {CheckModelOptKeys, ModelOptLayers, true}; }

}  // namespace tfmt
