#include "tfmt/digit_format.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "layout/map_checks.h"
#include "layout/swizzle.h"

namespace tfmt {
namespace {

// Checks the rules, and returns how many axes they name.
absl::StatusOr<int> CheckDigitRules(const std::vector<DigitRule>& rules) {
  constexpr size_t kMostRules = kMaxDigits - kMaxRank;  // Leading axes take a digit each.
  if (rules.empty() || rules.size() > kMostRules) {
    return Invalid("it has ", rules.size(), " digits, and needs from 1 to ", kMostRules);
  }
  Dims axes;
  for (const DigitRule& rule : rules) {
    const bool is_first = std::find(axes.begin(), axes.end(), rule.axis) == axes.end();
    if (is_first && rule.size) {
      return Invalid("the first digit of axis ", rule.axis, " has the size ", *rule.size,
                     "; give it none, so that it can cover any extent");
    }
    if (!is_first && !rule.size) {
      return Invalid("axis ", rule.axis, " has two digits without a size; only its first has none");
    }
    for (const int64_t number : {rule.size.value_or(1), rule.alignment}) {
      if (number >= 1 && InLimit(number)) continue;
      return Invalid("a digit of axis ", rule.axis, " has the size or alignment ", number,
                     ", which is not from 1 to 2^54");
    }
    if (is_first) axes.push_back(rule.axis);
  }
  std::sort(axes.begin(), axes.end());
  const int count = static_cast<int>(axes.size());
  if (count > kMaxRank) return Invalid("it has ", count, " axes, past the limit of ", kMaxRank);
  if (axes.back() - axes.front() != count - 1 || (axes.front() != 0 && axes.back() != -1)) {
    return Invalid("its axes are ", axes, "; they must be 0 to ", count - 1, ", or ", -count,
                   " to -1");
  }
  return count;
}

class DigitFormat final : public TensorFormat {
 public:
  DigitFormat(std::string name, std::vector<DigitRule> rules, int axes, const Swizzle* swizzle)
      : name_(std::move(name)), rules_(std::move(rules)), axes_(axes), swizzle_(swizzle) {}

  std::string kind() const override { return name_; }
  std::optional<int> rank() const override {
    return rules_[0].axis < 0 ? std::nullopt : std::optional(axes_);
  }

  absl::StatusOr<IndexMap> Lower(DType /*dtype*/, DimSpan shape) const override {
    const int rank = static_cast<int>(shape.size());
    if (rank < axes_) return Invalid(name_, " needs rank ", axes_, " or more, not ", rank);
    const std::vector<DigitRule> rules = RulesFor(rank);
    Dims block(rank, 1);
    for (const DigitRule& rule : rules) {
      block[rule.axis] = CappedProduct(block[rule.axis], rule.size.value_or(1));
    }
    IndexMap map;
    map.shape.assign(shape.begin(), shape.end());
    map.windows.resize(rank);
    map.digits.resize(rules.size());
    map.swizzle = swizzle_;
    int64_t room = 1;
    for (size_t i = rules.size(); i-- > 0;) {
      const auto& [axis, size, alignment] = rules[i];
      Digit& digit = map.digits[i];
      digit = {axis, size.value_or(CeilDiv(shape[axis], block[axis])), RoundUp(room, alignment)};
      room = CappedProduct(digit.stride, std::max<int64_t>(digit.size, 1));
    }
    if (!InLimit(room)) return Invalid("shape ", shape, " has over 2^54 elements once padded");
    return map;
  }

  absl::Status CheckStrides(DType /*dtype*/, const IndexMap& map) const override {
    const std::vector<DigitRule> rules = RulesFor(map.rank());
    int64_t alignment = 1;
    for (size_t i = rules.size(); i-- > 0;) {
      // What is aligned stays so only if every digit outside it keeps that alignment.
      if (rules[i].alignment > 1) alignment = rules[i].alignment;
      if (map.digits[i].size <= 1 || map.digits[i].stride % alignment == 0) continue;
      return Invalid("strides ", map.Strides(), " do not fit ", name_, ": that of axis ",
                     rules[i].axis, " must be a multiple of ", alignment);
    }
    return absl::OkStatus();
  }

 private:
  // The rules with those of the leading axes before them, and no negative axis.
  std::vector<DigitRule> RulesFor(int rank) const {
    std::vector<DigitRule> rules;
    for (int axis = 0; axis < rank - axes_; ++axis) rules.push_back({.axis = axis});
    for (DigitRule rule : rules_) {
      if (rule.axis < 0) rule.axis += rank;
      rules.push_back(rule);
    }
    return rules;
  }

  std::string name_;
  std::vector<DigitRule> rules_;
  int axes_;
  const Swizzle* swizzle_;
};

}  // namespace

absl::StatusOr<FormatKind> DigitKind(const std::string& name, std::string summary,
                                     std::vector<DigitRule> digits,
                                     const std::vector<XorTerm>& xor_terms) {
  const std::string task = Cat("cannot define the format ", Quoted(name));
  TFMT_ASSIGN_OR_RETURN(const int axes, Within(task, CheckDigitRules(digits)));
  TFMT_ASSIGN_OR_RETURN(const Swizzle* swizzle, Within(task, Swizzle::OfTerms(xor_terms)));
  auto factory = [name, axes, swizzle, rules = std::move(digits)](
                     const FormatParams& params) -> absl::StatusOr<std::unique_ptr<TensorFormat>> {
    TFMT_RETURN_IF_ERROR(CheckParamNames(name, params, {}));
    return std::make_unique<DigitFormat>(name, rules, axes, swizzle);
  };
  return FormatKind{name, std::move(summary), {name}, std::move(factory)};
}

}  // namespace tfmt
