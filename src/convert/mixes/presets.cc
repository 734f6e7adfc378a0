#include "convert/mixes/presets.h"

#include <algorithm>

#include "base/text.h"
#include "convert/mixes/mix.h"
#include "convert/mixes/weight_names.h"
#include "encoding/built_in/kinds.h"
#include "encoding/encoding.h"
#include "io/foreign/gguf/gguf.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

constexpr Preset kPresets[] = {
    {"Q2_K_S", 21, "q2_k"},     {"Q2_K", 10, "q2_k"},       {"Q3_K_S", 11, "q3_k"},
    {"Q3_K_M", 12, "q3_k"},     {"Q3_K_L", 13, "q3_k"},     {"IQ4_XS", 30, "iq4_xs"},
    {"IQ4_NL", 25, "iq4_nl"},   {"Q4_0", 2, "q4_0"},        {"Q4_1", 3, "q4_1"},
    {"Q4_K_S", 14, "q4_k"},     {"Q4_K_M", 15, "q4_k"},     {"Q5_0", 8, "q5_0"},
    {"Q5_1", 9, "q5_1"},        {"Q5_K_S", 16, "q5_k"},     {"Q5_K_M", 17, "q5_k"},
    {"Q6_K", 18, "q6_k"},       {"Q8_0", 7, "q8_0"},        {"MXFP4_MOE", 38, "mxfp4"},
    {"Q1_0", 40, "q1_0"},       {"Q2_0", 41, "q2_0"},       {"TQ1_0", 36, "tq1_0"},
    {"TQ2_0", 37, "tq2_0"},     {"IQ1_S", 24, "iq1_s"},     {"IQ1_M", 31, "iq1_m"},
    {"IQ2_XXS", 19, "iq2_xxs"}, {"IQ2_XS", 20, "iq2_xs"},   {"IQ2_S", 28, "iq2_xs"},
    {"IQ2_M", 29, "iq2_s"},     {"IQ3_XXS", 23, "iq3_xxs"}, {"IQ3_XS", 22, "iq3_s"},
    {"IQ3_S", 26, "iq3_s"},     {"IQ3_M", 27, "iq3_s"}};

// The parts of a model that the presets tell apart.
enum class Part { kOutput, kEmbedding, kValues, kKeys, kAttentionOutput, kDown, kOther };

// What is true of a weight and its model. An adjustment needs all of those that it names.
enum Trait : uint32_t {
  kAlways = 0,
  kFirstTwo = 1 << 0,  // These count the weights of one part, or the layers.
  kFirstFour = 1 << 1,
  kFirstSixteenth = 1 << 2,
  kFirstEighth = 1 << 3,
  kFavoured = 1 << 4,  // It is in the first or the last eighth, or is every third one between.
  kOddRows = 1 << 5,   // The blocks of the preset's own type do not fit.
  kExperts = 1 << 6,
  kSharedKeys = 1 << 7,  // Four heads or more share each key and value.
  kEightExperts = 1 << 8,
  kSeventyBillion = 1 << 9,
  kFalcon = 1 << 10,
  kWithImatrix = 1 << 11,
  kWithoutImatrix = 1 << 12,
};

struct Adjustment {
  Part part;
  std::string_view presets;  // Empty for all.
  uint32_t traits;
  std::string_view type;  // Empty for the preset's own.
};

// The first that applies to a weight gives its type.
constexpr Adjustment kAdjustments[] = {
    {Part::kOutput, "Q8_0 MXFP4_MOE", kAlways, "q8_0"},
    {Part::kOutput, "", kFalcon, "q8_0"},
    {Part::kOutput, "", kOddRows, "q8_0"},
    {Part::kOutput, "", kAlways, "q6_k"},

    {Part::kEmbedding, "TQ2_0 Q2_0", kAlways, "q4_k"},

    {Part::kValues, "", kEightExperts, "q8_0"},
    {Part::kValues, "Q4_K_M Q5_K_M", kFavoured, "q6_k"},
    {Part::kValues, "Q2_K Q3_K_S Q3_K_M Q4_K_S Q4_K_M", kSeventyBillion, "q5_k"},
    {Part::kValues, "Q2_K_S", kSeventyBillion | kSharedKeys, "q5_k"},
    {Part::kValues, "Q2_K Q2_K_S", kSharedKeys, "q4_k"},
    {Part::kValues, "Q2_K", kAlways, "q3_k"},
    {Part::kValues, "Q3_K_M", kFirstTwo, "q5_k"},
    {Part::kValues, "Q3_K_M", kAlways, "q4_k"},
    {Part::kValues, "Q3_K_L", kAlways, "q5_k"},
    {Part::kValues, "IQ4_NL IQ4_XS", kSharedKeys, "q5_k"},
    {Part::kValues, "Q4_K_S", kFirstFour, "q5_k"},

    {Part::kKeys, "", kEightExperts, "q8_0"},

    {Part::kAttentionOutput, "Q3_K_L", kFalcon, "q4_k"},
    {Part::kAttentionOutput, "", kFalcon, ""},
    {Part::kAttentionOutput, "Q2_K Q3_K_S Q3_K_M IQ4_XS IQ4_NL Q4_K_S Q4_K_M", kEightExperts,
     "q5_k"},
    {Part::kAttentionOutput, "", kEightExperts, ""},
    {Part::kAttentionOutput, "Q2_K", kAlways, "q3_k"},
    {Part::kAttentionOutput, "Q3_K_M", kAlways, "q4_k"},
    {Part::kAttentionOutput, "Q3_K_L", kAlways, "q5_k"},

    {Part::kDown, "Q3_K_M", kFirstSixteenth, "q5_k"},
    {Part::kDown, "Q3_K_M", kFalcon | kFavoured, "q4_k"},
    {Part::kDown, "Q3_K_L", kFalcon, "q4_k"},
    {Part::kDown, "Q4_K_M", kFalcon | kFirstSixteenth, "q6_k"},
    {Part::kDown, "Q4_K_M", kFalcon | kFavoured, "q5_k"},
    {Part::kDown, "Q3_K_M Q4_K_S", kFalcon, ""},
    {Part::kDown, "Q2_K_S", kFirstEighth, "q4_k"},
    {Part::kDown, "Q2_K", kAlways, "q3_k"},
    {Part::kDown, "Q3_K_M", kAlways, "q4_k"},
    {Part::kDown, "Q3_K_L", kAlways, "q5_k"},
    {Part::kDown, "IQ4_NL IQ4_XS", kFirstEighth | kWithoutImatrix, "q5_k"},
    {Part::kDown, "Q4_0", kFirstEighth | kWithImatrix, "q4_1"},
    {Part::kDown, "Q4_K_S", kFirstEighth, "q5_k"},
    {Part::kDown, "Q4_K_M Q5_K_M", kFavoured, "q6_k"},
    {Part::kDown, "Q5_0", kFirstEighth | kWithImatrix, "q5_1"},
};

Part PartOfWeight(std::string_view name, bool is_tied) {
  const auto has = [&](std::string_view part) { return name.find(part) != name.npos; };
  if (name == kGgufOutput) return Part::kOutput;
  if (name == kGgufEmbedding || name == "per_layer_token_embd.weight")
    return is_tied ? Part::kOutput : Part::kEmbedding;
  if (has("attn_v.weight") || has("attn_qkv.weight") || has("attn_qkv_gate.weight") ||
      has("attn_kv_b.weight"))
    return Part::kValues;
  if (has("attn_k.weight")) return Part::kKeys;
  if (has("attn_output.weight")) return Part::kAttentionOutput;
  return has("ffn_down") ? Part::kDown : Part::kOther;
}

// What the metadata says about the whole model.
struct ModelTraits {
  explicit ModelTraits(const TypedMetadata& metadata) {
    const MetadataValue* named = FindValue(metadata, kArchitectureKey);
    const std::string architecture = named != nullptr ? named->ToString() : "";
    // A key may have a number for each layer, and then the first one counts.
    const auto number = [&](std::string_view key, int64_t absent) {
      const MetadataValue* value = FindValue(metadata, Cat(architecture, ".", key));
      const std::string text = value != nullptr ? value->ToString(1) : "";
      const size_t start = text.starts_with('[') ? 1 : 0;
      return ParseInteger(text.substr(start, text.find_first_of(",]") - start)).value_or(absent);
    };
    layers = number("block_count", 0);
    experts = number("expert_count", 0);
    const int64_t heads = number("attention.head_count", 0);
    const int64_t key_heads = number("attention.head_count_kv", heads);
    if (key_heads > 0 && heads / key_heads >= 4) traits |= kSharedKeys;
    if (experts == 8) traits |= kEightExperts;
    if (architecture == "falcon") traits |= kFalcon;
    const bool has_80_layers = architecture == "qwen2" || architecture == "deci" ||
                               architecture == "olmo" ||
                               (architecture == "llama" && heads != key_heads);
    if ((has_80_layers && layers == 80) || (architecture == "jais2" && layers == 68))
      traits |= kSeventyBillion;
  }

  int64_t layers = 0;
  int64_t experts = 0;
  uint32_t traits = 0;
};

uint32_t TraitsOfPlace(int64_t place, int64_t count) {
  const int64_t eighth = count / 8;
  uint32_t traits = 0;
  if (place < 2) traits |= kFirstTwo;
  if (place < 4) traits |= kFirstFour;
  if (place < count / 16) traits |= kFirstSixteenth;
  if (place < eighth) traits |= kFirstEighth;
  if (place < eighth || place >= 7 * count / 8 || (place - eighth) % 3 == 2) traits |= kFavoured;
  return traits;
}

std::string_view AdjustedType(const Preset& preset, Part part, uint32_t traits) {
  if (preset.name == "MXFP4_MOE") return (traits & kExperts) != 0 ? preset.type : "q8_0";
  for (const Adjustment& each : kAdjustments) {
    if (each.part == part && (each.traits & ~traits) == 0 &&
        (each.presets.empty() || std::ranges::count(SplitText(each.presets, ' '), preset.name) > 0))
      return each.type.empty() ? preset.type : each.type;
  }
  return preset.type;
}

}  // namespace

const Preset* Preset::Find(std::string_view name) {
  std::string lower = LowerCase(Trim(name));
  if (lower == "q3_k" || lower == "q4_k" || lower == "q5_k") lower += "_m";
  const Preset* found =
      std::ranges::find(kPresets, lower, [](auto& each) { return LowerCase(each.name); });
  return found == std::end(kPresets) ? nullptr : found;
}

std::string Preset::WritableNames() {
  std::string names;
  for (const Preset& preset : kPresets) {
    if (WritableEncoding(preset.type)) names += Cat(names.empty() ? "" : ", ", preset.name);
  }
  return names;
}

std::map<std::string_view, std::string_view> PresetTypes(const Preset& preset,
                                                         std::vector<PresetWeight> weights,
                                                         const TypedMetadata& metadata,
                                                         bool has_imatrix) {
  const auto layer_of = [](const PresetWeight& weight) {
    return weight.name.starts_with("blk.")
               ? WeightName{std::string(weight.name)}.layer().value_or(-1)
               : -1;
  };
  std::ranges::sort(weights, {},
                    [&](auto& weight) { return std::pair(layer_of(weight), weight.name); });
  const ModelTraits model(metadata);
  const bool is_tied = std::ranges::count(weights, kGgufOutput, &PresetWeight::name) == 0;
  const int64_t block = EncodingOf(*BuiltInEncoding(preset.type))->unit.columns;
  std::map<Part, int64_t> counts;
  for (const PresetWeight& weight : weights) ++counts[PartOfWeight(weight.name, is_tied)];
  if (model.layers > 0) counts[Part::kDown] = model.layers;

  std::map<std::string_view, std::string_view> types;
  std::map<Part, int64_t> seen;
  for (const PresetWeight& weight : weights) {
    const Part part = PartOfWeight(weight.name, is_tied);
    const int64_t place =
        part == Part::kDown && model.experts > 1 ? layer_of(weight) : seen[part]++;
    uint32_t traits = model.traits | TraitsOfPlace(place, counts[part]) |
                      (has_imatrix ? kWithImatrix : kWithoutImatrix);
    if (weight.columns % block != 0) traits |= kOddRows;
    if (weight.name.find("exps.") != std::string_view::npos) traits |= kExperts;
    types[weight.name] = AdjustedType(preset, part, traits);
  }
  return types;
}

}  // namespace tfmt
