#include "io/foreign/folder/new_description.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/text.h"
#include "io/foreign/folder/layer_lists.h"

namespace tfmt {
namespace {

const char* JsonFlag(bool value) { return value ? "true" : "false"; }

std::string JsonTexts(Texts texts, int depth) {
  for (std::string& text : texts) text = JsonString(text);
  return JsonListOf(texts, depth);
}

// Config keeps a key as it stands between its quotes.
std::string JsonKeyOf(std::string_view text) {
  const std::string json = JsonString(text);
  return json.substr(1, json.size() - 2);
}

// The quantized layers that have one format, and agree in having a scale for their input.
struct LayerGroup {
  bool Has(const OutputLayer& layer) const {
    return layer.format == format && layer.has_input_scale == has_input_scale;
  }

  Format format;
  bool has_input_scale;
  int64_t linear_layers = 0;
};

// The group with the most linear layers comes first.
std::vector<LayerGroup> LayerGroupsOf(const OutputLayers& layers) {
  std::vector<LayerGroup> groups;
  for (const OutputLayer& layer : layers) {
    if (layer.is_plain()) continue;
    auto group = std::ranges::find_if(groups, [&](auto& each) { return each.Has(layer); });
    if (group == groups.end()) group = groups.insert(group, {layer.format, layer.has_input_scale});
    group->linear_layers += layer.role == Role::kLinear;
  }
  std::stable_sort(groups.begin(), groups.end(),
                   [](auto& a, auto& b) { return a.linear_layers > b.linear_layers; });
  return groups;
}

Config BitsAndGroupSize(Format format) {
  return Config(
      {{"group_size", FormatParam(format, "group_size")}, {"bits", FormatParam(format, "bits")}});
}

// The members of one of compressed-tensors' config_groups.
Config CompressedGroup(const LayerGroup& group, const Texts& targets) {
  const Format format = group.format;
  const bool is_int = format->kind() == "compressed_tensors";
  const bool is_fp8 = format->kind() == "fp8_blocks";
  const std::string rows = FormatParam(format, "rows", "1");
  const std::string size = FormatParam(format, is_fp8 ? "columns" : "group_size", "32");
  std::string strategy = size == "-1" ? "channel" : "group";
  if (rows != "1") strategy = rows == "-1" ? "tensor" : "block";
  // The package stores zero points only for what it calls asymmetric.
  Config weights({{"num_bits", FormatParam(format, "bits", is_fp8 ? "8" : "4")},
                  {"type", JsonString(is_int ? "int" : "float")},
                  {"strategy", JsonString(strategy)},
                  {"group_size", strategy == "group" ? size : "null"},
                  {"symmetric", JsonFlag(!is_int || FormatParam(format, "zero_points") == "none")},
                  {"dynamic", "false"}});
  if (strategy == "block") weights.Set("block_structure", Cat("[", rows, ", ", size, "]"));
  if (!is_int && !is_fp8) weights.Set("scale_dtype", R"("torch.uint8")");
  Config members({{"targets", JsonTexts(targets, 4)}, {"weights", weights.ToString(4)}});
  if (is_fp8 && group.has_input_scale) {
    const Config inputs({{"num_bits", "8"},
                         {"type", R"("float")"},
                         {"strategy", R"("tensor")"},
                         {"symmetric", "true"},
                         {"dynamic", "false"}});
    members.Set("input_activations", inputs.ToString(4));
  }
  members.Set("format", JsonString(Cat(is_fp8   ? "float"
                                       : is_int ? "pack"
                                                : "mxfp4-pack",
                                       "-quantized")));
  return members;
}

// Whether it takes fewer names to list the plain linear layers than those of `group`. A side tower
// takes none if it is all plain.
bool IsMostLinearLayers(const LayerGroup& group, const OutputLayers& layers) {
  const bool quantizes_side =
      std::ranges::any_of(layers, [](auto& l) { return !l.is_plain() && IsInSideTower(l.module); });
  return group.linear_layers > std::ranges::count_if(layers, [&](auto& l) {
           return l.is_plain() && l.role == Role::kLinear &&
                  (quantizes_side || !IsInSideTower(l.module));
         });
}

// The class "Linear" survives any renaming, so it is the target of the largest group if that has
// most layers. `ignore` must then name all plain ones.
Config CompressedTensorsDescription(const OutputLayers& layers) {
  const std::vector<LayerGroup> groups = LayerGroupsOf(layers);
  const bool by_class = IsMostLinearLayers(groups[0], layers);
  Texts ignore = by_class ? PlainNamesAndPatterns(layers, "re:") : PlainNames(layers);
  if (!by_class && AreAllExpertsPlain(layers)) ignore.push_back(Cat("re:", kAllExperts));
  std::vector<Config> members;
  for (const LayerGroup& group : groups) {
    const bool is_class = by_class && &group == &groups[0];
    const bool has_experts = std::ranges::any_of(layers, IsExpertLayer) &&
                             std::ranges::all_of(layers, [&](const OutputLayer& layer) {
                               return !IsExpertLayer(layer) || group.Has(layer);
                             });
    OutputLayers named = layers;
    std::erase_if(named, [&](const OutputLayer& layer) {
      const bool is_covered =
          IsExpertLayer(layer) ? has_experts : is_class && layer.role != Role::kEmbedding;
      return is_covered && group.Has(layer);
    });
    Texts targets = PatternsWhere(
        named, [&](auto& layer) { return group.Has(layer); }, "re:");
    if (is_class) targets.insert(targets.begin(), "Linear");
    if (has_experts) targets.push_back(Cat("re:", kAllExperts));
    // transformers decodes experts by the first group whose targets mention them.
    members.insert(has_experts ? members.begin() : members.end(), CompressedGroup(group, targets));
  }
  std::string format(members[0].Json("format"));
  if (std::ranges::any_of(members, [&](auto& each) { return each.Json("format") != format; }))
    format = R"("mixed-precision")";
  // It does so even if they are plain, and only its code for FP8 lets plain ones pass. So they get
  // such a group, which `ignore` overrules.
  const bool has_lone_experts =
      std::ranges::any_of(layers, [](auto& layer) { return layer.role == Role::kExpert; });
  if (has_lone_experts && AreAllExpertsPlain(layers) && format != R"("float-quantized")") {
    const LayerGroup none = {*ParseFormat("fp8_blocks(rows=1,columns=-1)"), false};
    members.insert(members.begin(), CompressedGroup(none, {R"(re:.*\.experts$)"}));
  }
  Config by_name;
  for (const Config& each : members)
    by_name.Set(Cat("group_", by_name.members().size()), each.ToString(3));
  return Config({{"quant_method", R"("compressed-tensors")"},
                 {"format", format},
                 {"quantization_status", R"("compressed")"},
                 {"config_groups", by_name.ToString(2)},
                 {"ignore", JsonTexts(ignore, 2)}});
}

// Whether optimum, which loads GPTQ for transformers, finds this list of blocks by itself.
bool IsUsualBlockList(std::string_view list) {
  constexpr std::string_view kLists[] = {"model.layers",    "model.language_model.layers",
                                         "gpt_neox.layers", "model.decoder.layers",
                                         "transformer.h",   "h"};
  return std::ranges::count(kLists, list) > 0;
}

// optimum replaces each linear layer in the model's list of blocks, unless it is told which. An
// empty name for that list makes it search the whole model.
void SetLayersForOptimum(const OutputLayers& layers, Config& description) {
  const Modules quantized = ModulesWhere(layers, std::not_fn(&OutputLayer::is_plain));
  const std::string_view list = BlockListOf(quantized[0]);
  const bool is_found = IsUsualBlockList(list) && std::ranges::all_of(quantized, [&](auto module) {
                          return BlockListOf(module) == list;
                        });
  const Modules plain = ModulesWhere(layers, [&](const OutputLayer& layer) {
    return layer.is_plain() && (!is_found || BlockListOf(layer.module) == list);
  });
  if (!is_found) description.Set("block_name_to_quantize", R"("")");
  if (is_found && plain.empty()) return;
  description.Set("modules_in_block_to_quantize",
                  JsonListOf({JsonTexts(EndsFor(quantized, plain), 3)}, 2));
}

// GPTQModel and vLLM read the exceptions from `dynamic`, where "-:" marks plain layers.
Config GptqExceptions(const OutputLayers& layers, const std::vector<LayerGroup>& groups) {
  Config dynamic;
  const auto is_skipped = [](const OutputLayer& layer) {
    return layer.is_plain() && !BlockListOf(layer.module).empty() &&
           (layer.role == Role::kLinear || layer.role == Role::kExpert);
  };
  for (const std::string& pattern : PatternsWhere(layers, is_skipped, "-:"))
    dynamic.Set(JsonKeyOf(pattern), "{}");
  for (const LayerGroup& group : groups) {
    const Config own = BitsAndGroupSize(group.format);
    if (own.members() == BitsAndGroupSize(groups[0].format).members()) continue;
    for (const auto& pattern : PatternsWhere(
             layers, [&](auto& l) { return group.Has(l); }, "+:"))
      dynamic.Set(JsonKeyOf(pattern), own.ToString(3));
  }
  return dynamic;
}

Config GptqDescription(const OutputLayers& layers, bool centered) {
  const std::vector<LayerGroup> groups = LayerGroupsOf(layers);
  const Format format = groups[0].format;
  const bool act_order = std::ranges::any_of(
      groups, [](auto& group) { return FormatParam(group.format, "act_order") == "true"; });
  const bool has_head =
      std::ranges::any_of(layers, [](auto& l) { return !l.is_plain() && l.role == Role::kOutput; });
  Config description({{"quant_method", R"("gptq")"},
                      {"bits", FormatParam(format, "bits")},
                      {"group_size", FormatParam(format, "group_size")},
                      {"desc_act", JsonFlag(act_order)},
                      {"sym", JsonFlag(centered)},
                      {"lm_head", JsonFlag(has_head)},
                      {"checkpoint_format",
                       JsonString(FormatParam(format, "version") == "2" ? "gptq_v2" : "gptq")}});
  SetLayersForOptimum(layers, description);
  if (const Config dynamic = GptqExceptions(layers, groups); !dynamic.empty())
    description.Set("dynamic", dynamic.ToString(2));
  return description;
}

Config MlxSettings(Format format) {
  if (format->kind() != "mlx")
    return Config({{"group_size", "32"}, {"bits", "4"}, {"mode", R"("mxfp4")"}});
  Config settings = BitsAndGroupSize(format);
  settings.Set("mode", R"("affine")");
  return settings;
}

// A layer whose settings are not the most common ones has a member of its own.
Config MlxDescription(const OutputLayers& layers) {
  const Config usual = MlxSettings(LayerGroupsOf(layers)[0].format);
  Config description = usual;
  for (const OutputLayer& layer : layers) {
    if (layer.is_plain()) continue;
    Config own = MlxSettings(layer.format);
    if (own.members() == usual.members()) continue;
    if (own.Text("mode") == "affine" && usual.Text("mode") == "affine") own.Erase("mode");
    description.Set(JsonKeyOf(layer.module), own.ToString(2));
  }
  return description;
}

}  // namespace

std::string JsonListOf(const std::vector<std::string>& items, int depth) {
  const std::string line = "\n" + std::string(size_t{2} * depth, ' ');
  return items.empty() ? "[]"
                       : Cat("[", line, "  ", absl::StrJoin(items, "," + line + "  "), line, "]");
}

Config NewDescription(const std::string& method, const OutputLayers& layers, bool centered) {
  if (method == "gptq") return GptqDescription(layers, centered);
  if (method == "mlx") return MlxDescription(layers);
  if (method == "compressed_tensors") return CompressedTensorsDescription(layers);
  const LayerGroup group = LayerGroupsOf(layers)[0];
  const auto param = [&](const char* key) { return FormatParam(group.format, key); };
  Config description;
  description.Set("quant_method", JsonString(method));
  if (method == "awq") {
    description.Set("bits", param("bits"));
    description.Set("group_size", param("group_size"));
    description.Set("zero_point", "true");
    description.Set("version", R"("gemm")");
  } else if (method == "fp8") {
    description.Set("fmt", R"("e4m3")");
    description.Set("activation_scheme", JsonString(group.has_input_scale ? "static" : "dynamic"));
    description.Set("weight_block_size", Cat("[", param("rows"), ", ", param("columns"), "]"));
    if (param("scale_dtype") == "f8e8m0") description.Set("scale_fmt", R"("ue8m0")");
  }
  description.Set("modules_to_not_convert", JsonTexts(PlainNamesAndPatterns(layers, ""), 2));
  return description;
}

}  // namespace tfmt
