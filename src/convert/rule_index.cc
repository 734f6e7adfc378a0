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
    index.texts_.push_back(RuleText(kind, rule));
    if (!rule.glob) {
      index.bare_.push_back(number);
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
    if (suits(*rule)) return *rule;
  }
  return std::nullopt;
}

std::vector<size_t> RuleIndex::All(size_t tensor, Suits suits) const {
  std::vector<size_t> rules;
  if (const auto found = matches_.find(tensor); found != matches_.end()) rules = found->second;
  for (const size_t rule : bare_) {
    if (suits(rule)) rules.push_back(rule);
  }
  std::sort(rules.begin(), rules.end());
  return rules;
}

void RuleIndex::PassOver(absl::FunctionRef<bool(size_t, size_t)> takes) {
  std::vector<bool> taken(texts_.size());
  for (const auto& [tensor, rules] : matches_) {
    for (const size_t rule : rules) taken[rule] = taken[rule] || takes(rule, tensor);
  }
  for (auto& match : matches_) {
    std::erase_if(match.second, [&](size_t rule) {
      const bool passes = taken[rule] && !takes(rule, match.first);
      if (passes) passed_over_[match.first] = rule;
      return passes;
    });
  }
  std::erase_if(matches_, [](const auto& match) { return match.second.empty(); });
}

std::optional<size_t> RuleIndex::PassedOver(size_t tensor) const {
  const auto found = passed_over_.find(tensor);
  return found == passed_over_.end() ? std::nullopt : std::optional(found->second);
}

absl::Status RuleIndex::CheckBareRules(absl::FunctionRef<bool(size_t, size_t)> suits,
                                       std::string_view scope) const {
  for (const size_t rule : bare_) {
    size_t tensor = 0;
    while (tensor < tensor_count_ && !suits(rule, tensor)) ++tensor;
    if (tensor < tensor_count_) continue;
    return Invalid(texts_[rule], " matches no tensor; without a glob it applies to ", scope);
  }
  return absl::OkStatus();
}

void RuleIndex::WarnOfOverridden(absl::FunctionRef<bool(size_t, size_t)> suits,
                                 Warnings& warnings) const {
  if (texts_.size() < 2) return;
  std::vector<bool> wins(texts_.size());
  for (size_t tensor = 0; tensor < tensor_count_; ++tensor) {
    if (const auto rule = Winner(tensor, [&](size_t bare) { return suits(bare, tensor); })) {
      wins[*rule] = true;
    }
  }
  for (size_t rule = 0; rule < wins.size(); ++rule) {
    if (wins[rule]) continue;
    warnings.push_back(
        Cat(texts_[rule], " has no effect, since other rules win for all its tensors; ",
            "a rule with a glob beats one without, and a later rule beats an earlier one"));
  }
}

}  // namespace tfmt
