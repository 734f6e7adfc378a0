// Which rules of a list apply to which tensors.

#ifndef TFMT_CONVERT_RULE_INDEX_H_
#define TFMT_CONVERT_RULE_INDEX_H_

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "tfmt/convert.h"

namespace tfmt {

// "the dtype rule 'fc.*=f16'", where `kind` is "dtype".
std::string RuleText(std::string_view kind, const Rule& rule);

// Parses the value of each rule. Any error is marked as a usage error.
template <typename T>
absl::StatusOr<std::vector<T>> ParseValues(std::string_view kind, const std::vector<Rule>& rules,
                                           absl::StatusOr<T> (*parse)(std::string_view)) {
  std::vector<T> values;
  for (const Rule& rule : rules) {
    absl::StatusOr<T> value = parse(rule.value);
    if (!value.ok()) return AsUsageError(Within(RuleText(kind, rule), value.status()));
    values.push_back(*std::move(value));
  }
  return values;
}

// Tensors are numbered by their place among the names, and rules by theirs in the list.
class RuleIndex {
 public:
  // Whether the bare rule of this number suits the tensor in question.
  using Suits = absl::FunctionRef<bool(size_t rule)>;

  // Refuses a glob that matches none of `names`.
  static absl::StatusOr<RuleIndex> Create(std::string_view kind, const std::vector<Rule>& rules,
                                          const std::vector<std::string>& names);

  // The last rule whose glob matches, or else the last bare rule that suits the tensor.
  std::optional<size_t> Winner(size_t tensor, Suits suits) const;
  // The rules whose globs match, and the bare rules. Both are in the order of the list.
  absl::Span<const size_t> GlobsFor(size_t tensor) const;
  const std::vector<size_t>& bare() const { return bare_; }

  // Refuses a bare rule that suits no tensor. `scope` says which tensors such a rule is for.
  absl::Status CheckBareRules(absl::FunctionRef<bool(size_t rule, size_t tensor)> suits,
                              std::string_view scope) const;

 private:
  size_t tensor_count_ = 0;
  std::vector<std::string> texts_;  // The RuleText of each rule.
  std::vector<size_t> bare_;
  std::unordered_map<size_t, std::vector<size_t>> matches_;  // The rules with globs, by tensor.
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_RULE_INDEX_H_
