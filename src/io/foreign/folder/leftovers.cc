#include "io/foreign/folder/leftovers.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "io/foreign/folder/bare_codes.h"
#include "io/foreign/folder/folder.h"

namespace tfmt {
namespace {

// Finds the layer that an array lies beside, by the longest prefix of its name.
class LayerPrefixes {
 public:
  void Add(std::string prefix, const std::string& layer) {
    lengths_.insert(prefix.size());
    layers_.emplace(std::move(prefix), layer);
  }

  struct Place {
    std::string layer;
    std::string_view rest;  // Of the array's name.
  };
  std::optional<Place> Find(std::string_view name) const {
    for (auto length = lengths_.upper_bound(name.size()); length != lengths_.end(); ++length) {
      const auto found = layers_.find(std::string(name.substr(0, *length)));
      if (found != layers_.end()) return Place{found->second, name.substr(*length)};
    }
    return std::nullopt;
  }

 private:
  std::set<size_t, std::greater<>> lengths_;
  std::unordered_map<std::string, std::string> layers_;
};

// Whether an array beside a layer means the same once the layer is decoded: its bias, the bias of a
// router, or a tensor of a module inside it.
bool IsOrdinaryNeighbour(std::string_view rest) {
  return rest == "bias" || rest == "e_score_correction_bias" || rest == "expert_bias" ||
         rest.ends_with(kWeightSuffix) || rest.ends_with(".bias");
}

// Whether an array outside all layers of a quantized model must belong to a layer that was missed.
bool LooksLeftOver(std::string_view name, const Catalog::Entry& entry) {
  const Layout& layout = *entry.variants[0].layout;
  const bool is_matrix = layout.rank() > 1 || entry.attributes().unknown;
  if (MayBeCodes(entry) && is_matrix && (IsFloat(layout.dtype()) || name.ends_with(kWeightSuffix)))
    return true;
  const std::string_view leaf = LeafOf(name);
  return leaf == "scales" || leaf == "pre_quant_scale" || leaf == "smooth_scale" ||
         leaf.ends_with("weight_scale") || leaf.ends_with("weight_zero_point");
}

// Whether an array holds the scales by which AWQ divides an activation, and they change nothing.
bool IsIdleActivationScale(const RawArrays& arrays, std::string_view name) {
  if (!name.ends_with(".act.scales") && !name.ends_with(".gelu_impl.scales")) return false;
  const absl::StatusOr<std::vector<float>> scales = arrays.Floats(name);
  return scales.ok() && std::ranges::all_of(*scales, [](float scale) { return scale == 1; });
}

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> PlaceLeftovers(const RawArrays& arrays,
                                                                  const std::vector<Layer>& layers,
                                                                  bool scales_activations) {
  std::unordered_set<std::string_view> placed;
  LayerPrefixes prefixes;
  for (const Layer& layer : layers) {
    placed.insert(layer.planes.begin(), layer.planes.end());
    placed.insert(layer.implied.begin(), layer.implied.end());
    prefixes.Add(layer.Prefix(), layer.name);
    prefixes.Add(layer.name + ".", layer.name);
  }
  const auto refuse = [](std::string_view name) {
    return Invalid("tfmt cannot tell what the array ", Quoted(name), " means for the weights");
  };
  const Catalog& catalog = arrays.catalog();
  std::map<std::string, std::string> companions;
  for (size_t i = 0; i < catalog.names.size(); ++i) {
    const std::string& name = catalog.names[i];
    if (placed.contains(name)) continue;
    const std::optional<LayerPrefixes::Place> beside = prefixes.Find(name);
    if ((scales_activations && IsModelCompanion(name, catalog.entries[i])) ||
        IsIdleActivationScale(arrays, name)) {
      companions[name] = "";
    } else if (scales_activations && beside && IsLayerCompanion(beside->rest)) {
      companions[name] = beside->layer;
    } else if ((beside && !IsOrdinaryNeighbour(beside->rest)) ||
               LooksLeftOver(name, catalog.entries[i])) {
      return refuse(name);
    }
  }
  const std::optional<std::string> codes = FindBareCodes(catalog, [&](size_t i) {
    return !placed.contains(catalog.names[i]) && !companions.contains(catalog.names[i]);
  });
  if (codes) return refuse(*codes);
  return companions;
}

std::map<std::string, std::string> CompanionsOfEncodedTensors(const Catalog& catalog) {
  LayerPrefixes prefixes;
  bool has_small_floats = false;
  for (size_t i = 0; i < catalog.names.size(); ++i) {
    const auto& variants = catalog.entries[i].variants;
    if (variants.empty() || !variants[0].layout->is_encoded()) continue;
    const std::string& name = catalog.names[i];
    const std::string kind = variants[0].layout->format()->kind();
    const bool is_small_float = kind == "fp8_blocks" || kind == "nvfp4_planes";
    if (!is_small_float && kind != "compressed_tensors" && kind != "mxfp4_planes") continue;
    has_small_floats = has_small_floats || is_small_float;
    prefixes.Add(Layer{name, kind, {}, {}, {name}}.Prefix(), name);
  }
  std::map<std::string, std::string> companions;
  for (size_t i = 0; i < catalog.names.size(); ++i) {
    const std::string& name = catalog.names[i];
    if (catalog.entries[i].variants.empty()) continue;
    const std::optional<LayerPrefixes::Place> beside = prefixes.Find(name);
    if (beside && IsLayerCompanion(beside->rest)) companions[name] = beside->layer;
    if (has_small_floats && IsModelCompanion(name, catalog.entries[i])) companions[name] = "";
  }
  return companions;
}

}  // namespace tfmt
