#include "io/foreign/folder/roles.h"

#include <algorithm>

#include "base/text.h"
#include "io/foreign/folder/folder.h"

namespace tfmt {
namespace {

constexpr std::string_view kRouterWords[] = {"gate", "wg", "shared_expert_gate", "weights_proj"};
constexpr std::string_view kTableWords[] = {
    "wte", "wpe", "vte", "shared", "relative_attention_bias", "bias_values"};

bool Mentions(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

}  // namespace

std::string_view ModuleNameOf(std::string_view name) {
  if (name.ends_with(kWeightSuffix)) name.remove_suffix(kWeightSuffix.size());
  return name;
}

std::string_view LastWordOf(std::string_view module) {
  return module.substr(module.rfind('.') + 1);
}

std::string_view BlockListOf(std::string_view module) {
  for (size_t dot = module.find('.'); dot != std::string_view::npos;) {
    const size_t next = module.find('.', dot + 1);
    if (next != std::string_view::npos && ParseInteger(module.substr(dot + 1, next - dot - 1)))
      return module.substr(0, dot);
    dot = next;
  }
  return {};
}

std::optional<ExpertName> ParseExpertName(std::string_view module) {
  constexpr std::string_view kList = ".experts.";
  const size_t start = module.rfind(kList);
  if (start == std::string_view::npos) return std::nullopt;
  const std::string_view rest = module.substr(start + kList.size());
  const size_t dot = rest.find('.');
  const std::optional<int64_t> number = ParseInteger(rest.substr(0, dot));
  if (!number || dot == std::string_view::npos) return std::nullopt;
  return ExpertName{module.substr(0, start), *number, rest.substr(dot + 1)};
}

bool IsInSideTower(std::string_view name) {
  return std::ranges::any_of(kSideTowerWords, [&](auto word) { return Mentions(name, word); });
}

Role RoleOf(std::string_view name, DimSpan shape) {
  const std::string_view module = ModuleNameOf(name);
  std::string_view word = LastWordOf(module);
  // A member of a list, such as embeddings.0, has the list's role.
  if (ParseInteger(word)) word = LastWordOf(module.substr(0, module.rfind('.')));
  if (shape.size() == 3) {
    const bool is_stack =
        Mentions(module, "expert") || Mentions(module, "switch_") || Mentions(module, "moe.");
    return is_stack ? Role::kExpertStack : Role::kOther;
  }
  if (shape.size() != 2 || module == name || Mentions(LowerCase(word), "norm") ||
      word.starts_with("ln_") || Mentions(module, "lora_"))
    return Role::kOther;
  if (ParseExpertName(module)) return Role::kExpert;
  if (std::ranges::count(kRouterWords, word) > 0 || Mentions(module, "router"))
    return Role::kRouter;
  if (BlockListOf(module).empty() &&
      (std::ranges::count(kOutputLayerWords, word) > 0 || module.starts_with("lm_head.") ||
       module == "output" || module == "head"))
    return Role::kOutput;
  if (std::ranges::count(kTableWords, word) > 0 ||
      ((Mentions(word, "emb") || word.ends_with("_token")) && !Mentions(word, "proj")))
    return Role::kEmbedding;
  return Role::kLinear;
}

}  // namespace tfmt
