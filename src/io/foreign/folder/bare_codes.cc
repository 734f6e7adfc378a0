#include "io/foreign/folder/bare_codes.h"

#include <algorithm>
#include <unordered_map>

#include "io/foreign/folder/folder.h"

namespace tfmt {
namespace {

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// Whether only a quantized layer has an array of this name.
bool NamesQuantizedArray(std::string_view leaf) {
  return leaf.ends_with("_scale_inv") || leaf.starts_with("bitsandbytes__") ||
         IsOneOf(leaf, {"qweight", "qzeros", "g_idx", "weight_packed", "weight_scale_2",
                        "weight_global_scale", "scale_weight", "comfy_quant", "quant_map",
                        "nested_absmax", "SCB"});
}

bool NamesScales(std::string_view leaf) {
  return leaf.find("scale") != std::string_view::npos || IsOneOf(leaf, {"absmax", "suh", "su"});
}

// Whether an array of this name would be the codes for any scales in its module.
bool NamesCodes(std::string_view leaf) {
  return leaf.ends_with("weight") || leaf.ends_with("blocks") || leaf.ends_with("_packed") ||
         leaf.ends_with("qdata") || IsOneOf(leaf, {"W_q", "_data", "codes", "trellis"});
}

// The name up to its leaf, with the dot.
std::string_view ModuleOf(std::string_view name) {
  return name.substr(0, name.size() - LeafOf(name).size());
}

// The name of the array that `scales` extends: "w" for "w_scale", "w_weight_scale" and "w.absmax".
std::string_view NameBeforeScale(std::string_view scales) {
  for (const std::string_view suffix :
       {"_weight_scale", "_scale", "_scales", ".scale", ".scales", ".absmax"}) {
    if (!scales.ends_with(suffix)) continue;
    return scales.substr(0, scales.size() - suffix.size());
  }
  return scales;
}

}  // namespace

std::string_view LeafOf(std::string_view name) { return name.substr(name.rfind('.') + 1); }

bool IsRawQuantizedArray(std::string_view name) {
  const std::string_view leaf = LeafOf(name);
  return NamesQuantizedArray(leaf) || leaf.ends_with("_blocks") ||
         IsOneOf(leaf, {"weight_scale", "scales", "biases", "absmax"});
}

bool MayBeCodes(const Catalog::Entry& entry) {
  if (entry.variants.empty() || !entry.attributes().parameters.empty()) return false;
  const Layout& layout = *entry.variants[0].layout;
  const DType dtype = layout.dtype();
  return layout.rank() > 0 && dtype != DType::kBool && BitWidth(dtype) <= (IsFloat(dtype) ? 8 : 32);
}

std::optional<std::string> FindBareCodes(const Catalog& catalog,
                                         absl::FunctionRef<bool(size_t)> among) {
  // The arrays of scales, by their modules and by the names that they extend.
  std::unordered_map<std::string_view, size_t> in_module;
  std::unordered_map<std::string_view, size_t> extending;
  for (size_t i = 0; i < catalog.names.size(); ++i) {
    const std::string& name = catalog.names[i];
    if (!among(i) || catalog.entries[i].variants.empty()) continue;
    if (NamesQuantizedArray(LeafOf(name))) return name;
    if (!NamesScales(LeafOf(name))) continue;
    in_module.emplace(ModuleOf(name), i);
    extending.emplace(NameBeforeScale(name), i);
  }
  const auto dtype = [&](size_t i) { return catalog.entries[i].variants[0].layout->dtype(); };
  for (size_t i = 0; i < catalog.names.size() && !in_module.empty(); ++i) {
    if (!among(i) || !MayBeCodes(catalog.entries[i])) continue;
    const std::string& name = catalog.names[i];
    // A model that was merely cast to FP8 has its ordinary tensors named `scale` in FP8 too.
    const auto has_scales = [&](const auto& scales, std::string_view key) {
      const auto found = scales.find(key);
      return found != scales.end() && found->second != i &&
             (!IsFloat(dtype(i)) || dtype(found->second) != dtype(i));
    };
    if (has_scales(extending, name) ||
        (NamesCodes(LeafOf(name)) && has_scales(in_module, ModuleOf(name)))) {
      return name;
    }
  }
  return std::nullopt;
}

std::optional<std::string> FindBareCodes(const Catalog& catalog) {
  return FindBareCodes(catalog, [](size_t /*entry*/) { return true; });
}

bool IsLayerCompanion(std::string_view leaf) {
  return IsOneOf(leaf, {"input_scale", "input_zero_point", "input_global_scale", "input_scale_ub",
                        "output_scale", "output_zero_point", "activation_scale", "scale_input",
                        "comfy_quant"});
}

bool IsModelCompanion(std::string_view name, const Catalog::Entry& entry) {
  if (LeafOf(name) == "scaled_fp8") return true;
  if (name.ends_with(".k_proj.k_bias") || name.ends_with(".v_proj.v_bias")) return true;
  // Some models have a learned k_scale, with a number for each channel.
  const DimSpan shape = entry.variants[0].layout->shape();
  return (shape.empty() || shape.back() == 1) &&
         IsOneOf(LeafOf(name), {"k_scale", "v_scale", "q_scale", "kv_scale", "prob_scale",
                                "k_zero_point", "v_zero_point", "q_zero_point", "k_global_scale",
                                "v_global_scale", "q_global_scale"});
}

}  // namespace tfmt
