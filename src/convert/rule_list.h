// Finding the rule of a list that wins for each tensor, and the rules that did nothing.

#ifndef TFMT_CONVERT_RULE_LIST_H_
#define TFMT_CONVERT_RULE_LIST_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "convert/decision.h"
#include "convert/rule_index.h"

namespace tfmt {

// How closely a rule names a tensor.
enum class Aim { kBare, kWildcard, kExactName };

// What one rule makes of one tensor. With neither member, the rule is not meant for the tensor.
// With only an exception it skips the tensor, and with both it gives another value than its own.
template <typename Value>
struct Verdict {
  std::optional<Value> value = {};
  Exception exception = {};
  std::string detail = {};  // More than the exception says, for an error.
};

// Tensors are numbered by their place among the names, and rules by theirs in the list.
class RuleList {
 public:
  // `rules` and `names` must outlive the result. `scope` says which tensors a bare rule is for.
  static absl::StatusOr<RuleList> Create(std::string_view kind, std::string_view scope,
                                         const std::vector<Rule>& rules,
                                         const std::vector<std::string>& names);

  bool HasGlobFor(size_t tensor) const { return !index_.GlobsFor(tensor).empty(); }

  template <typename Value>
  struct Choice {
    std::vector<Value> values = {};  // The winner's first, and then those that it beat.
    std::string rule = {};           // The text of the winner.
    Exception exception = {};        // That of the winner, or of the best rule that skipped it.
  };

  // `judge(rule, aim)` gives a Verdict, or an error. Globs beat bare rules, and later rules beat
  // earlier ones.
  template <typename Value, typename Judge>
  absl::StatusOr<Choice<Value>> Choose(size_t tensor, Judge judge) {
    Choice<Value> choice;
    for (const size_t rule : ByPriority(tensor)) {
      TFMT_ASSIGN_OR_RETURN(Verdict<Value> verdict, judge(rule, AimOf(rule, tensor)));
      Tally& tally = tallies_[rule];
      if (choice.values.empty() && !choice.exception) choice.exception = verdict.exception;
      if (!verdict.value) {
        if (verdict.exception) CountSkip(tally, tensor, verdict.exception, verdict.detail);
        continue;
      }
      tally.applies = true;
      if (choice.values.empty()) {
        tally.wins = true;
        choice.rule = tally.text;
      }
      choice.values.push_back(*std::move(verdict.value));
    }
    return choice;
  }

  // These require that Choose has seen all tensors.

  // Refuses a rule that applies to no tensor, since it is usually a typing mistake. A glob whose
  // tensors were spared for their runtime's sake is none.
  absl::Status CheckGlobsApply() const;
  absl::Status CheckBareRulesApply() const;
  // Adds a note for each rule that other rules beat for all its tensors.
  void NoteOverridden(Warnings& notes) const;

 private:
  // The tensors that a rule skipped for one reason.
  struct Skips {
    int64_t count = 0;
    std::string first = {};  // "tensor 'w': ...".
  };

  struct Tally {
    // Why it skipped the most tensors, or "".
    std::string UsualSkip() const;

    std::string text;
    bool applies = false;
    bool wins = false;
    bool spares = false;  // It skipped a tensor that could have taken its value.
    std::map<std::string, Skips> skips = {};
  };

  std::vector<size_t> ByPriority(size_t tensor) const;
  Aim AimOf(size_t rule, size_t tensor) const;
  void CountSkip(Tally& tally, size_t tensor, const Exception& exception,
                 const std::string& detail) const;

  std::string_view scope_;
  const std::vector<Rule>* rules_ = nullptr;
  const std::vector<std::string>* names_ = nullptr;
  RuleIndex index_;
  std::vector<Tally> tallies_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_RULE_LIST_H_
