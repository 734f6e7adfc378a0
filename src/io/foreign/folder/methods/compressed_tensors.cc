// compressed-tensors, as llm-compressor writes it.
//
// Its config has groups of layers, each with a scheme. A group's targets may be patterns and class
// names, which only the loaded model can resolve. So unless a target is a layer's exact name, the
// layer takes the scheme that its arrays fit.

#include <algorithm>

#include "base/arithmetic.h"
#include "io/file_limits.h"
#include "io/foreign/folder/methods/method.h"

namespace tfmt {
namespace {

constexpr std::string_view kCompressedFormat =
    "format=pack-quantized|float-quantized|naive-quantized|nvfp4-pack-quantized|"
    "mxfp4-pack-quantized|mxfp8-quantized|mixed-precision|dense";
constexpr std::string_view kSchemeKeys =
    "num_bits type=int|float symmetric group_size block_structure sub_block_structure= "
    "scale_block_structure= strategy=tensor|channel|group|block|token|tensor_group|attn_head "
    "dynamic actorder scale_dtype zp_dtype observer observer_kwargs";

absl::Status CheckCompressedKeys(const RawArrays& /*arrays*/, const Config& config) {
  if (!SaysNothing(config.Json("transform_config")))
    return Invalid("its transform_config transforms the weights, which tfmt cannot undo");
  TFMT_RETURN_IF_ERROR(CheckKeys(
      config, Cat(kCompressedFormat,
                  " quant_method version config_groups ignore kv_cache_scheme quantization_status "
                  "global_compression_ratio sparsity_config moe_sparsity_config= transform_config "
                  "run_compressed dequantize use_optimized_inference")));
  TFMT_RETURN_IF_ERROR(CheckKeysOf(config, "sparsity_config",
                                   "format=dense global_sparsity sparsity_structure targets ignore "
                                   "registry_requires_subclass"));
  return CheckConfigGroups(config);
}

absl::StatusOr<Extents> BlockOfScheme(const Config& scheme) {
  const std::string strategy = scheme.Text("strategy");
  const int64_t size = scheme.Integer("group_size").value_or(0);
  if (strategy == "block") return ParseBlock(scheme.Json("block_structure"));
  if (strategy == "channel" || (strategy.empty() && size == -1)) return kPerRow;
  if (strategy == "tensor" || (strategy.empty() && size == 0)) return kPerTensor;
  return ParseBlock(Cat(Dims{1, size}));
}

absl::StatusOr<Layer> PackedIntegerLayer(const RawArrays& arrays, const Config& scheme,
                                         const std::string& name, Extents block) {
  TFMT_ASSIGN_OR_RETURN(const Layout* codes, arrays.Get(name + "_packed", 2));
  TFMT_ASSIGN_OR_RETURN(const Layout* scales, arrays.Get(name + "_scale", 2));
  TFMT_ASSIGN_OR_RETURN(const std::vector<int64_t> shape, arrays.Integers(name + "_shape"));
  TFMT_RETURN_IF_ERROR(Layout::Create(DType::kU8, shape).status());
  const int64_t bits = std::clamp<int64_t>(scheme.Integer("num_bits").value_or(8), 0, 32);
  if (CeilDiv(shape.back() * bits, 32) != codes->shape().back())
    return arrays.Misfit(name + "_packed", Cat("the config has ", bits, " bits"));
  const std::optional<int64_t> size =
      FitGroups(shape.back(), block.columns, scales->shape().back());
  if (!size || block.rows != 1) {
    return arrays.Misfit(name + "_scale",
                         Cat("the config has groups of ", Dims{block.rows, block.columns}));
  }
  const bool has_zeros = arrays.Has(name + "_zero_point");
  if (scheme.Flag("symmetric") == has_zeros) {
    return Invalid(Quoted(name), has_zeros ? " has" : " lacks",
                   " zero points, but the config says ", "that it is ",
                   has_zeros ? "symmetric" : "not symmetric");
  }
  Layer layer = {name,
                 "compressed_tensors",
                 {{"bits", Cat(bits)},
                  {"group_size", Cat(*size)},
                  {"scale_dtype", Cat(scales->dtype())},
                  {"zero_points", has_zeros ? "packed" : "none"}},
                 Dims(shape.begin(), shape.end()),
                 {name + "_packed", name + "_scale"},
                 {name + "_shape", name + "_g_idx"}};
  if (has_zeros) layer.planes.push_back(name + "_zero_point");
  TFMT_ASSIGN_OR_RETURN(const bool reordered, IsReordered(arrays, name + "_g_idx", layer));
  if (reordered) return Invalid("tfmt does not know compressed-tensors with a weight_g_idx");
  return layer;
}

absl::StatusOr<Layer> LayerInScheme(const RawArrays& arrays, const Config& scheme,
                                    const std::string& name) {
  if (!SaysNothing(scheme.Json("dynamic"))) return Invalid("tfmt knows no dynamic weights");
  TFMT_ASSIGN_OR_RETURN(const Extents block, BlockOfScheme(scheme));
  if (scheme.Text("type") != "float") return PackedIntegerLayer(arrays, scheme, name, block);
  if (scheme.Flag("symmetric") == false) return Invalid("tfmt knows no floats with zero points");
  const int64_t bits = scheme.Integer("num_bits").value_or(8);
  if (bits == 8) return Fp8Layer(arrays, name, name + "_scale", {block}, block == Extents{1, 32});
  TFMT_ASSIGN_OR_RETURN(const Layout* scales, arrays.Get(name + "_scale"));
  const bool has_fp8_scales = IsFp8(scales->dtype());
  if (bits == 4 && block == Extents{1, 16} && has_fp8_scales)
    return Nvfp4Layer(arrays, name, name + "_packed", name + "_global_scale", true);
  if (bits == 4 && block == Extents{1, 32} && BitWidth(scales->dtype()) == 8 && !has_fp8_scales)
    return Mxfp4Layer(arrays, name, name + "_packed", name + "_scale");
  return arrays.Misfit(name + "_scale", Cat("the config has floats of ", bits,
                                            " bits in groups of ", block.columns));
}

// A group that spans its axis means the same whatever size it is given.
FormatParams EffectiveParams(const Layer& layer) {
  FormatParams params = layer.params;
  for (auto& [key, value] : params) {
    if (key != "rows" && key != "columns" && key != "group_size") continue;
    if (ParseInteger(value) >= layer.shape.end()[key == "rows" ? -2 : -1]) value = "-1";
  }
  return params;
}

// The different schemes of a config's weights. The config is read once, however many layers it has.
class WeightSchemes {
 public:
  explicit WeightSchemes(const Config& config) {
    const Config groups = config.Object("config_groups");
    for (const auto& [key, json] : groups.members()) {
      const Config group = groups.Object(key);
      Config weights = group.Object("weights");
      if (weights.empty()) continue;
      const std::string text = weights.ToString();
      const Config* scheme = &by_text_.try_emplace(text, std::move(weights)).first->second;
      for (const std::string_view target : JsonItems(group.Json("targets")))
        by_target_.emplace(target, scheme);
    }
  }

  size_t size() const { return by_text_.size(); }

  absl::StatusOr<Layer> LayerOf(const RawArrays& arrays, const std::string& stem) const {
    const std::string name = Cat(stem, kWeightSuffix);
    if (const auto named = by_target_.find(JsonString(stem)); named != by_target_.end())
      return LayerInScheme(arrays, *named->second, name);
    absl::StatusOr<Layer> found = Invalid("the config has no group for ", Quoted(name));
    for (const auto& [text, scheme] : by_text_) {
      absl::StatusOr<Layer> layer = LayerInScheme(arrays, scheme, name);
      if (!found.ok()) {
        found = std::move(layer);
      } else if (layer.ok() && EffectiveParams(*layer) != EffectiveParams(*found)) {
        return Invalid("several groups of the config fit ", Quoted(name), ", and they disagree");
      }
    }
    return found;
  }

 private:
  std::map<std::string, Config> by_text_;
  std::unordered_map<std::string, const Config*> by_target_;  // Each key is a JSON string.
};

FoundLayers CompressedLayers(const RawArrays& arrays, const Config& config) {
  const WeightSchemes schemes(config);
  TFMT_RETURN_IF_ERROR(CheckLimit(schemes.size(), kMaxEncodings, "schemes"));
  return EachLayer(arrays, ".weight_scale",
                   [&](const std::string& stem) { return schemes.LayerOf(arrays, stem); });
}

}  // namespace

absl::Status CheckConfigGroups(const Config& config) {
  TFMT_RETURN_IF_ERROR(CheckKeysOfEach(
      config, "config_groups",
      Cat(kCompressedFormat, " targets weights input_activations output_activations")));
  const Config groups = config.Object("config_groups");
  for (const auto& [name, json] : groups.members()) {
    const Config group = groups.Object(name);
    for (const char* key : {"weights", "input_activations", "output_activations"})
      TFMT_RETURN_IF_ERROR(Within(Quoted(name), CheckKeysOf(group, key, kSchemeKeys)));
  }
  // ModelOpt may give only the name of the cache's scheme.
  if (!config.Text("kv_cache_scheme").empty()) return absl::OkStatus();
  return CheckKeysOf(config, "kv_cache_scheme", kSchemeKeys);
}

Method CompressedTensorsMethod() { return {CheckCompressedKeys, CompressedLayers, true}; }

}  // namespace tfmt
