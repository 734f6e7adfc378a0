// Reading what users type.

#ifndef TFMT_TOOLS_CLI_ARGUMENTS_H_
#define TFMT_TOOLS_CLI_ARGUMENTS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/status.h"

namespace tfmt::cli {

// Marks an error as bad usage, which exits with 2, and names the argument.
absl::Status Usage(std::string_view argument, const absl::Status& status);
bool IsUsage(const absl::Status& status);

template <typename T>
absl::StatusOr<T> Usage(std::string_view argument, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Usage(argument, result.status());
}

// "65536", "500MB", "2 GiB", "1.5G"
absl::StatusOr<int64_t> ParseSize(std::string_view text);

// "GLOB=VALUE" or a bare "VALUE", where a value may be "name(key=value,...)".
struct RuleText {
  static RuleText Split(std::string_view text);
  // A name matches itself too, whatever characters it has.
  bool Matches(const std::string& name) const;

  std::optional<std::string> glob;
  std::string value;
};

// The rules given with one flag. For each tensor the last glob that matches wins, and if none does,
// the last bare rule that fits.
template <typename T>
class Rules {
 public:
  static absl::StatusOr<Rules> Parse(const std::string& flag, const std::vector<std::string>& texts,
                                     absl::StatusOr<T> (*parse)(std::string_view)) {
    Rules rules;
    for (const std::string& text : texts) {
      RuleText split = RuleText::Split(text);
      TFMT_ASSIGN_OR_RETURN(T value, Usage(flag, parse(split.value)));
      rules.rules_.push_back({Cat(flag, " ", Quoted(text)), std::move(split), std::move(value)});
    }
    return rules;
  }

  const T* Find(const std::string& name, absl::FunctionRef<bool(const T&)> bare_rule_fits) {
    const Rule* chosen = nullptr;
    for (const Rule* rule : Match(name, bare_rule_fits)) {
      if (rule->text.glob || chosen == nullptr || !chosen->text.glob) chosen = rule;
    }
    return chosen == nullptr ? nullptr : &chosen->value;
  }

  // For a flag whose rules add up.
  std::vector<T> FindAll(const std::string& name,
                         absl::FunctionRef<bool(const T&)> bare_rule_fits) {
    std::vector<T> values;
    for (const Rule* rule : Match(name, bare_rule_fits)) values.push_back(rule->value);
    return values;
  }

  // After Find has seen all `names`. `bare_scope` says what a bare rule applies to.
  absl::Status CheckAllUsed(const std::vector<std::string>& names,
                            std::string_view bare_scope) const {
    for (const Rule& rule : rules_) {
      if (rule.used) continue;
      return Invalid(rule.argument, " matches no tensor",
                     rule.text.glob ? Suggestion(*rule.text.glob, names)
                                    : Cat("; without a glob it applies to ", bare_scope));
    }
    return absl::OkStatus();
  }

 private:
  struct Rule {
    std::string argument;
    RuleText text;
    T value;
    bool used = false;
  };

  std::vector<const Rule*> Match(const std::string& name,
                                 absl::FunctionRef<bool(const T&)> bare_rule_fits) {
    std::vector<const Rule*> matches;
    for (Rule& rule : rules_) {
      if (rule.text.glob ? !rule.text.Matches(name) : !bare_rule_fits(rule.value)) continue;
      rule.used = true;
      matches.push_back(&rule);
    }
    return matches;
  }

  std::vector<Rule> rules_;
};

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_ARGUMENTS_H_
