// FP8 and MXFP4 as transformers has them, and FP8 in a file without a config.

#include <algorithm>

#include "io/foreign/folder/methods/method.h"

namespace tfmt {
namespace {

absl::Status CheckFp8Keys(const RawArrays& /*arrays*/, const Config& config) {
  return CheckKeys(config,
                   "quant_method weight_block_size fmt=e4m3 scale_fmt=float|ue8m0 "
                   "expert_dtype=fp8|fp4 activation_scheme=dynamic|static activation_scale_ub "
                   "kv_cache_scheme=static|dynamic dequantize modules_to_not_convert "
                   "modules_to_convert ignored_layers");
}

absl::StatusOr<std::vector<Extents>> Fp8BlocksOf(const Config& config) {
  const std::string_view stated = config.Json("weight_block_size");
  if (!SaysNothing(stated)) {
    TFMT_ASSIGN_OR_RETURN(const Extents block, ParseBlock(stated));
    // modules_to_convert names embeddings, which have one scale whatever the other layers have.
    if (SaysNothing(config.Json("modules_to_convert"))) return std::vector{block};
    return std::vector{block, kPerTensor};
  }
  if (config.Text("quant_method") == "mxfp8") return std::vector<Extents>{{1, 32}};
  if (!stated.empty()) return std::vector{kPerTensor, kPerRow};
  return std::vector<Extents>{kPerTensor, kPerRow, {128, 128}};
}

// The first of the arrays that may hold the scales of `name`. `sibling` is a name in its module.
std::optional<std::string> FindScale(const RawArrays& arrays, const std::string& name,
                                     std::initializer_list<const char*> suffixes,
                                     std::string_view sibling) {
  for (const char* suffix : suffixes) {
    if (arrays.Has(name + suffix)) return name + suffix;
  }
  if (!name.ends_with(kWeightSuffix)) return std::nullopt;
  const std::string beside = Cat(name.substr(0, name.rfind('.') + 1), sibling);
  return arrays.Has(beside) ? std::optional(beside) : std::nullopt;
}

FoundLayers Fp8Layers(const RawArrays& arrays, const Config& config) {
  TFMT_ASSIGN_OR_RETURN(const std::vector<Extents> blocks, Fp8BlocksOf(config));
  const bool exponents =
      config.Text("scale_fmt") == "ue8m0" || config.Text("quant_method") == "mxfp8";
  const bool has_fp4 = config.Text("expert_dtype") == "fp4";
  // Experts that are fused into one array have no ".weight" in their name.
  return EachLayer(arrays, "", [&](const std::string& name) -> FoundLayer {
    const DType dtype = arrays.LayoutOf(name)->dtype();
    const bool is_fp4 = has_fp4 && dtype == DType::kS8;
    if (!IsFp8(dtype) && !is_fp4) return std::nullopt;
    const auto scale = FindScale(arrays, name, {"_scale_inv", "_scale"}, "scale");
    if (!scale) return std::nullopt;
    if (is_fp4) return Mxfp4Layer(arrays, name, name, *scale);
    return Fp8Layer(arrays, name, *scale, blocks, exponents);
  });
}

absl::Status CheckMxfp4Keys(const RawArrays& /*arrays*/, const Config& config) {
  return CheckKeys(config, "quant_method modules_to_not_convert dequantize weight_block_size");
}

FoundLayers GptOssLayers(const RawArrays& arrays, const Config& /*config*/) {
  return EachLayer(arrays, "blocks", [&](const std::string& stem) -> FoundLayer {
    if (!stem.ends_with('_') && !stem.ends_with('.')) return std::nullopt;
    return Mxfp4Layer(arrays, Cat(stem.substr(0, stem.size() - 1), kWeightSuffix), stem + "blocks",
                      stem + "scales");
  });
}

constexpr std::string_view kMarkerKeys =
    "format=float8_e4m3fn|float8_e5m2 full_precision_matrix_mult";

absl::Status CheckLayerFormats(const std::string& json) {
  TFMT_ASSIGN_OR_RETURN(const Config description, Config::Parse(json));
  TFMT_RETURN_IF_ERROR(CheckKeys(description, "format_version=1.0 layers"));
  Config layers = description.Object("layers");
  // A layer may have just the name of its format.
  for (const auto& [name, own] : Config::Members(layers.members())) {
    if (own.starts_with('"')) layers.Set(name, Config({{"format", own}}).ToString());
    TFMT_RETURN_IF_ERROR(CheckKeysOf(layers, name, kMarkerKeys));
  }
  return absl::OkStatus();
}

absl::Status CheckMarkers(const RawArrays& arrays) {
  const Metadata& metadata = arrays.catalog().metadata;
  if (metadata.contains("quantization_config"))
    return Invalid("tfmt does not read a quantization_config from a file's metadata");
  if (metadata.contains(kLayerFormatsKey))
    TFMT_RETURN_IF_ERROR(
        Within(kLayerFormatsKey, CheckLayerFormats(metadata.at(kLayerFormatsKey))));
  for (const std::string& name : arrays.names()) {
    if (!name.ends_with(".comfy_quant")) continue;
    TFMT_ASSIGN_OR_RETURN(const std::string json, arrays.Text(name));
    TFMT_ASSIGN_OR_RETURN(const Config marker, Within(Quoted(name), Config::Parse(json)));
    TFMT_RETURN_IF_ERROR(Within(Quoted(name), CheckKeys(marker, kMarkerKeys)));
  }
  return absl::OkStatus();
}

}  // namespace

Method Fp8Method() { return {CheckFp8Keys, Fp8Layers, true}; }
Method Mxfp4Method() { return {CheckMxfp4Keys, GptOssLayers}; }

FoundLayers ScaledFp8Layers(const RawArrays& arrays) {
  TFMT_RETURN_IF_ERROR(CheckMarkers(arrays));
  return EachLayer(arrays, "", [&](const std::string& name) -> FoundLayer {
    if (!IsFp8(arrays.LayoutOf(name)->dtype())) return std::nullopt;
    const auto scale = FindScale(arrays, name, {"_scale"}, "scale_weight");
    if (!scale) return std::nullopt;
    return Fp8Layer(arrays, name, *scale, {kPerTensor, kPerRow});
  });
}

}  // namespace tfmt
