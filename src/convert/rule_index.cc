#include "convert/rule_index.h"

#include <algorithm>

#include "convert/glob.h"

namespace tfmt {

std::string RuleText(std::string_view kind, const Rule& rule) {
  const std::string_view sign = rule.glob && !rule.value.empty() ? "=" : "";
  return Cat("the ", kind, " rule ", Quoted(Cat(rule.glob.value_or(""), sign, rule.value)));
}

absl::StatusOr<RuleIndex> RuleIndex::Create(std::string_view kind, const std::vector<Rule>& rules,
                                            const std::vector<std::string>& names) {
  RuleIndex index;
  index.tensor_count_ = names.size();
  std::optional<NameIndex> sorted;
  for (size_t number = 0; number < rules.size(); ++number) {
    const Rule& rule = rules[number];
    if (!rule.glob) {
      index.bare_.emplace_back(number, RuleText(kind, rule));
      continue;
    }
    if (!sorted) sorted.emplace(names);
    const std::vector<size_t> tensors = sorted->Match(*rule.glob);
    if (tensors.empty()) {
      return Invalid(RuleText(kind, rule), " matches no tensor", Suggestion(*rule.glob, names));
    }
    for (const size_t tensor : tensors) index.matches_[tensor].push_back(number);
  }
  return index;
}

std::optional<size_t> RuleIndex::Winner(size_t tensor, Suits suits) const {
  if (const auto found = matches_.find(tensor); found != matches_.end())
    return found->second.back();
  for (auto rule = bare_.rbegin(); rule != bare_.rend(); ++rule) {
    if (suits(rule->first)) return rule->first;
  }
  return std::nullopt;
}

std::vector<size_t> RuleIndex::All(size_t tensor, Suits suits) const {
  std::vector<size_t> rules;
  if (const auto found = matches_.find(tensor); found != matches_.end()) rules = found->second;
  for (const auto& [rule, text] : bare_) {
    if (suits(rule)) rules.push_back(rule);
  }
  std::sort(rules.begin(), rules.end());
  return rules;
}

absl::Status RuleIndex::CheckBareRules(absl::FunctionRef<bool(size_t, size_t)> suits,
                                       std::string_view scope) const {
  for (const auto& [rule, text] : bare_) {
    size_t tensor = 0;
    while (tensor < tensor_count_ && !suits(rule, tensor)) ++tensor;
    if (tensor < tensor_count_) continue;
    return Invalid(text, " matches no tensor; without a glob it applies to ", scope);
  }
  return absl::OkStatus();
}

}  // namespace tfmt
