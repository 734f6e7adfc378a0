#include "convert/rule_index.h"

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

absl::Span<const size_t> RuleIndex::GlobsFor(size_t tensor) const {
  const auto found = matches_.find(tensor);
  return found == matches_.end() ? absl::Span<const size_t>() : found->second;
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

}  // namespace tfmt
