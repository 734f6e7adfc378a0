#include "io/foreign/folder/layer_lists.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/text.h"

namespace tfmt {
namespace {

constexpr char kAllOutsideBlocks[] = R"((?!.*\.\d+\.).*$)";

// Matches the usual names of output layers, but no quantized layer.
std::string OutputLayerPattern(const OutputLayers& layers) {
  Texts words(std::begin(kOutputLayerWords), std::end(kOutputLayerWords));
  for (const OutputLayer& layer : layers) {
    if (layer.is_plain()) continue;
    std::erase(words, LastWordOf(layer.module));
    if (layer.role == Role::kOutput) std::erase(words, "lm_head");
  }
  return Cat(R"((.*\.)?()", absl::StrJoin(words, "|"), ")$");
}

}  // namespace

bool IsExpertLayer(const OutputLayer& layer) {
  return layer.role == Role::kExpert ||
         (layer.role == Role::kExpertStack && layer.module.find("experts.") != layer.module.npos);
}

bool AreAllExpertsPlain(const OutputLayers& layers) {
  return std::ranges::any_of(layers, IsExpertLayer) &&
         std::ranges::all_of(layers, [](auto& l) { return l.is_plain() || !IsExpertLayer(l); });
}

Texts PlainNames(const OutputLayers& layers) {
  const bool has_pattern = AreAllExpertsPlain(layers);
  const Modules modules = ModulesWhere(
      layers, [&](auto& l) { return l.is_plain() && !(has_pattern && IsExpertLayer(l)); });
  return {modules.begin(), modules.end()};
}

Texts PlainNamesAndPatterns(OutputLayers layers, std::string_view lead) {
  Texts list = PlainNames(layers);
  if (AreAllExpertsPlain(layers)) {
    list.push_back(Cat(lead, kAllExperts));
    std::erase_if(layers, IsExpertLayer);
  }
  // Outside the blocks, layers are often tied or renamed, so that the file lacks the module's name.
  const auto is_outside = [](auto& layer) { return BlockListOf(layer.module).empty(); };
  if (std::ranges::none_of(layers, [&](auto& l) { return !l.is_plain() && is_outside(l); })) {
    list.push_back(Cat(lead, kAllOutsideBlocks));
    std::erase_if(layers, is_outside);
  } else if (std::ranges::none_of(layers,
                                  [](auto& l) { return LastWordOf(l.module) == "lm_head"; })) {
    list.push_back(Cat(lead, OutputLayerPattern(layers)));
  }
  // transformers renames some routers that the file calls "gate".
  const auto is_gate = [](auto& l) { return l.is_plain() && LastWordOf(l.module) == "gate"; };
  if (std::ranges::any_of(layers, is_gate)) list.push_back(Cat(lead, R"((.*\.)?router$)"));
  for (std::string& pattern : PatternsWhere(layers, std::mem_fn(&OutputLayer::is_plain), lead))
    list.push_back(std::move(pattern));
  return list;
}

}  // namespace tfmt
