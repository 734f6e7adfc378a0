// GPTQ and AWQ, which have arrays of the same names and pack their codes along different axes, and
// auto-round, which writes either.

#include <algorithm>
#include <set>

#include "io/file_limits.h"
#include "io/foreign/folder/methods/gptq_zeros.h"
#include "io/foreign/folder/methods/method.h"

namespace tfmt {
namespace {

// The keys that a single layer may have too. Most say how the codes were chosen.
constexpr std::string_view kQweightLayerKeys =
    "bits=2|3|4|8 group_size sym desc_act pack_dtype=int32|torch.int32 data_type=int adapter= "
    "rotation= rotation_config= super_bits= super_group_size= act_bits=16|32 act_data_type "
    "act_dynamic act_group_size act_sym scale_dtype damp_percent damp_auto_increment "
    "static_groups true_sequential act_group_aware hyb_act mse v2 v2_alpha gptaq gptaq_alpha foem "
    "hessian fallback failsafe";

// These say how the model was calibrated, which layers were quantized, or which kernels to run.
constexpr std::string_view kQweightModelKeys =
    " quant_method method meta lm_head activation= rotation_configs= static_kv_dtype= "
    "static_attention_dtype= static_kv_granularity static_attention_granularity "
    // AutoGPTQ and AutoAWQ.
    "model_name_or_path model_file_base_name is_marlin_format= modules_to_not_convert "
    // transformers and optimum.
    "backend batch_size block_name_to_quantize cache_block_outputs dataset disable_exllama "
    "do_fuse exllama_config fuse_max_seq_len max_input_length model_seqlen "
    "module_name_preceding_first_block modules_in_block_to_quantize modules_to_fuse pad_token_id "
    "tokenizer use_cuda_fp16 use_exllama "
    // auto-round.
    "amp autoround_version enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input "
    "gradient_accumulate_steps iters low_gpu_mem_usage lr minmax_lr n_samples nsamples provider "
    "quant_block_list seqlen supported_types to_quant_block_names train_bs use_quant_input ";

absl::Status CheckQweightKeys(const Config& config, std::string_view own) {
  TFMT_RETURN_IF_ERROR(
      CheckKeys(config, Cat(kQweightLayerKeys, kQweightModelKeys, "dynamic ", own)));
  return CheckKeysOfEach(config, "dynamic", kQweightLayerKeys);
}

absl::Status CheckGptqKeys(const RawArrays& /*arrays*/, const Config& config) {
  return CheckQweightKeys(config, "format=gptq|gptq_v2 checkpoint_format=gptq|gptq_v2");
}

absl::Status CheckAwqKeys(const RawArrays& /*arrays*/, const Config& config) {
  if (config.Text("backend") == "llm-awq")
    return Invalid("tfmt does not know the backend 'llm-awq'");
  return CheckQweightKeys(config,
                          "zero_point version=gemm format=gemm|awq checkpoint_format=gemm|awq");
}

absl::Status CheckAutoRoundKeys(const RawArrays& /*arrays*/, const Config& config) {
  TFMT_RETURN_IF_ERROR(CheckQweightKeys(config, "extra_config packing_format"));
  // It lists the layers that it left plain as having 16 bits.
  return CheckKeysOfEach(config, "extra_config", Cat("bits data_type ", kQweightLayerKeys));
}

// What the config says of some layers. Each member is empty if the config does not say.
struct QweightScheme {
  std::optional<int64_t> bits;
  std::optional<int64_t> group_size;
  std::optional<bool> symmetric;
  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with 0 in the default.
  friend auto operator<=>(const QweightScheme&, const QweightScheme&) = default;
};

// The config's own scheme and its exceptions. Those apply to patterns in Python's syntax, so a
// layer may have any scheme that its arrays fit.
absl::StatusOr<std::set<QweightScheme>> QweightSchemesOf(const Config& config) {
  const auto read = [](const Config& own, QweightScheme scheme) {
    if (own.Integer("bits")) scheme.bits = own.Integer("bits");
    if (own.Integer("group_size")) scheme.group_size = own.Integer("group_size");
    if (own.Flag("sym")) scheme.symmetric = own.Flag("sym");
    return scheme;
  };
  const QweightScheme usual = read(config, {});
  if (!usual.group_size && !SaysNothing(config.Json("group_size")))
    return Invalid("the group_size is not a whole number");
  std::set<QweightScheme> schemes = {usual};
  for (const char* key : {"dynamic", "extra_config"}) {
    const Config exceptions = config.Object(key);
    for (const auto& [pattern, json] : exceptions.members())
      schemes.insert(read(exceptions.Object(pattern), usual));
  }
  TFMT_RETURN_IF_ERROR(CheckLimit(schemes.size(), kMaxEncodings, "schemes"));
  return schemes;
}

struct QweightLayer {
  Layer layer;
  bool centered = true;  // Whether each scheme that fits says that it is symmetric.
};

absl::StatusOr<QweightLayer> FindQweightLayer(const RawArrays& arrays, const std::string& kind,
                                              const std::set<QweightScheme>& schemes,
                                              const std::string& stem) {
  QweightLayer found = {{Cat(stem, kWeightSuffix),
                         kind,
                         {},
                         {},
                         {stem + ".qweight", stem + ".qzeros", stem + ".scales"}}};
  Layer& layer = found.layer;
  TFMT_ASSIGN_OR_RETURN(const Layout* codes, arrays.Get(layer.planes[0], 2));
  TFMT_ASSIGN_OR_RETURN(const Layout* zeros, arrays.Get(layer.planes[1], 2));
  TFMT_ASSIGN_OR_RETURN(const Layout* scales, arrays.Get(layer.planes[2], 2));
  const int64_t rows = scales->shape()[1];
  const int64_t bits = zeros->shape()[1] * 32 / rows;
  const int64_t count = scales->shape()[0];
  if (IsFloat(zeros->dtype()) || BitWidth(zeros->dtype()) != 32 ||
      (bits != 2 && bits != 3 && bits != 4 && bits != 8) || rows * bits % 32 != 0 ||
      zeros->shape() != DimSpan{count, rows * bits / 32}) {
    return arrays.Misfit(layer.planes[1], Cat("the scales have the shape ", scales->shape()));
  }
  const bool is_awq = kind == "awq";
  if (codes->shape()[1] != (is_awq ? zeros->shape()[1] : rows))
    return arrays.Misfit(layer.planes[0], Cat(kind, " has another shape for ", rows, " outputs"));
  const int64_t columns = is_awq ? codes->shape()[0] : codes->shape()[0] * 32 / bits;
  std::optional<int64_t> size;
  for (const QweightScheme& scheme : schemes) {
    const std::optional<int64_t> fit =
        FitGroups(columns, scheme.group_size.value_or(count == 1 ? -1 : columns / count), count);
    if (!fit || scheme.bits.value_or(bits) != bits) continue;
    if (count > 1 && size && size != fit)
      return Invalid("several group sizes of the config fit ", Quoted(layer.planes[2]));
    size = fit;
    found.centered = found.centered && scheme.symmetric == true;
  }
  if (!size) {
    return Invalid("the shapes of ", Quoted(layer.planes[2]), " and its layer give ", bits,
                   " bits and ", CountText(count, "group"), " for ", columns,
                   " columns, which contradicts the config's bits or group_size");
  }
  layer.shape = {rows, columns};
  layer.params = {
      {"bits", Cat(bits)}, {"group_size", Cat(*size)}, {"scale_dtype", Cat(scales->dtype())}};
  return found;
}

FoundLayers GptqLayersOfVersion(const RawArrays& arrays, const Config& config, int version) {
  TFMT_ASSIGN_OR_RETURN(const std::set<QweightScheme> schemes, QweightSchemesOf(config));
  const GptqModelVersion writer = GptqModelVersionOf(config);
  const bool symmetric = config.Flag("sym").value_or(true);
  return EachLayer(arrays, ".qweight", [&](const std::string& stem) -> FoundLayer {
    TFMT_ASSIGN_OR_RETURN(QweightLayer found, FindQweightLayer(arrays, "gptq", schemes, stem));
    Layer& layer = found.layer;
    const std::string groups = stem + ".g_idx";
    TFMT_ASSIGN_OR_RETURN(const bool reordered, IsReordered(arrays, groups, layer));
    if (!arrays.Has(groups) && config.Flag("desc_act") == true &&
        config.Flag("static_groups") != true && layer.params["group_size"] != "-1") {
      return Invalid("the config says desc_act: true, but ", Quoted(groups), " is missing");
    }
    (reordered ? layer.planes : layer.implied).push_back(groups);
    layer.params.insert({{"act_order", reordered ? "true" : "false"},
                         {"version", Cat(version)},
                         {"symmetric", symmetric ? "true" : "false"}});
    TFMT_RETURN_IF_ERROR(SettleGptqZeros(arrays, found.centered, writer, layer));
    return std::move(layer);
  });
}

FoundLayers GptqLayers(const RawArrays& arrays, const Config& config) {
  const std::string format = config.Text("format");
  const std::string stored = config.Text("checkpoint_format");
  if (!format.empty() && !stored.empty() && format != stored)
    return Invalid("the config's format and checkpoint_format disagree");
  return GptqLayersOfVersion(arrays, config, format == "gptq_v2" || stored == "gptq_v2" ? 2 : 1);
}

FoundLayers AwqLayers(const RawArrays& arrays, const Config& config) {
  TFMT_ASSIGN_OR_RETURN(const std::set<QweightScheme> schemes, QweightSchemesOf(config));
  return EachLayer(arrays, ".qweight", [&](const std::string& stem) -> FoundLayer {
    TFMT_ASSIGN_OR_RETURN(QweightLayer found, FindQweightLayer(arrays, "awq", schemes, stem));
    return std::move(found.layer);
  });
}

FoundLayers AutoRoundLayers(const RawArrays& arrays, const Config& config) {
  const std::string packing = config.Text("packing_format");
  if (packing == "auto_round:auto_gptq" || packing == "auto_round:gptq")
    return GptqLayersOfVersion(arrays, config, 1);
  if (packing == "auto_round" || packing == "auto_round:gptqmodel")
    return GptqLayersOfVersion(arrays, config, 2);
  if (packing == "auto_round:auto_awq" || packing == "auto_round:awq")
    return AwqLayers(arrays, config);
  return Invalid("tfmt does not know the packing_format ", Quoted(packing));
}

}  // namespace

Method GptqMethod() { return {CheckGptqKeys, GptqLayers}; }
Method AwqMethod() { return {CheckAwqKeys, AwqLayers}; }
Method AutoRoundMethod() { return {CheckAutoRoundKeys, AutoRoundLayers}; }

}  // namespace tfmt
