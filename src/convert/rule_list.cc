#include "convert/rule_list.h"

#include <algorithm>

namespace tfmt {

absl::StatusOr<RuleList> RuleList::Create(std::string_view kind, std::string_view scope,
                                          const std::vector<Rule>& rules,
                                          const std::vector<std::string>& names) {
  RuleList list;
  list.scope_ = scope;
  list.rules_ = &rules;
  list.names_ = &names;
  TFMT_ASSIGN_OR_RETURN(list.index_, RuleIndex::Create(kind, rules, names));
  for (const Rule& rule : rules) list.tallies_.push_back({RuleText(kind, rule)});
  return list;
}

std::vector<size_t> RuleList::ByPriority(size_t tensor) const {
  const absl::Span<const size_t> globs = index_.GlobsFor(tensor);
  std::vector<size_t> rules(globs.rbegin(), globs.rend());
  rules.insert(rules.end(), index_.bare().rbegin(), index_.bare().rend());
  return rules;
}

Aim RuleList::AimOf(size_t rule, size_t tensor) const {
  const std::optional<std::string>& glob = (*rules_)[rule].glob;
  if (!glob) return Aim::kBare;
  const std::string& name = (*names_)[tensor];
  return *glob == name || Trim(*glob) == name ? Aim::kExactName : Aim::kWildcard;
}

void RuleList::CountSkip(Tally& tally, size_t tensor, const Exception& exception,
                         const std::string& detail) const {
  Skips& skips = tally.skips[exception.why];
  if (skips.first.empty()) {
    skips.first =
        Cat("tensor ", Quoted((*names_)[tensor]), ": ", detail.empty() ? exception.why : detail);
  }
  // Vectors are many, and skipping them surprises nobody.
  const bool spares = exception.cause != Exception::Cause::kUnsuited;
  skips.count += spares || !detail.empty() ? 1 : 0;
  tally.spares = tally.spares || spares;
}

std::string RuleList::Tally::UsualSkip() const {
  const auto most = std::max_element(
      skips.begin(), skips.end(), [](auto& a, auto& b) { return a.second.count < b.second.count; });
  return most == skips.end() ? "" : most->second.first;
}

absl::Status RuleList::CheckGlobsApply() const {
  for (size_t rule = 0; rule < tallies_.size(); ++rule) {
    const Tally& tally = tallies_[rule];
    if ((*rules_)[rule].glob && !tally.applies && !tally.spares)
      return Invalid(tally.text, " suits none of its tensors; ", tally.UsualSkip());
  }
  return absl::OkStatus();
}

absl::Status RuleList::CheckBareRulesApply() const {
  for (const size_t rule : index_.bare()) {
    const Tally& tally = tallies_[rule];
    if (tally.applies) continue;
    return Invalid(tally.text, " matches no tensor; ",
                   tally.skips.empty() ? Cat("without a glob it applies to ", scope_)
                                       : "it skips " + tally.UsualSkip());
  }
  return absl::OkStatus();
}

void RuleList::NoteOverridden(Warnings& notes) const {
  for (const Tally& tally : tallies_) {
    if (!tally.applies || tally.wins) continue;
    notes.push_back(
        Cat(tally.text, " has no effect, since other rules win for all its tensors; ",
            "a rule with a glob beats one without, and a later rule beats an earlier one"));
  }
}

}  // namespace tfmt
