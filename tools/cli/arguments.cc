#include "cli/arguments.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"

namespace tfmt::cli {
namespace {

constexpr char kUsageMark[] = "tfmt/usage";

}  // namespace

absl::Status Usage(std::string_view argument, const absl::Status& status) {
  absl::Status marked = argument.empty() ? status : Within(argument, status);
  marked.SetPayload(kUsageMark, absl::Cord());
  return marked;
}

bool IsUsage(const absl::Status& status) { return status.GetPayload(kUsageMark).has_value(); }

absl::StatusOr<int64_t> ParseSize(std::string_view text) {
  const std::string lower = LowerCase(Trim(text));
  const size_t digits = std::min(lower.find_first_not_of("0123456789."), lower.size());
  std::string_view unit = Trim(std::string_view(lower).substr(digits));
  if (unit.ends_with('b')) unit.remove_suffix(1);
  const bool binary = unit.size() == 2 && unit[1] == 'i';
  const size_t power = unit.empty() ? 0 : std::string_view(" kmgt").find(unit[0]);
  double size = 0;
  if (absl::SimpleAtod(lower.substr(0, digits), &size) && power != std::string_view::npos &&
      (unit.size() < 2 || binary)) {
    size *= std::pow(binary ? 1024 : 1000, power);
    if (size < 1e18) return static_cast<int64_t>(size);
  }
  return Invalid(Quoted(text), " is not a size, such as 500MB or 2GiB");
}

RuleText RuleText::Split(std::string_view text) {
  // The '=' of a glob comes before the brackets that end the value.
  size_t end = text.size();
  if (Trim(text).ends_with(')')) {
    end = text.rfind(')');
    for (int depth = 1; depth > 0 && end > 0;) {
      --end;
      depth += text[end] == ')' ? 1 : text[end] == '(' ? -1 : 0;
    }
  }
  const size_t equals = text.substr(0, end).rfind('=');
  const bool unclosed = std::count(text.begin(), text.end(), '(') > 0 && end == text.size() &&
                        text.find(')') == std::string_view::npos;
  if (equals == std::string_view::npos || unclosed) return {std::nullopt, std::string(text)};
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

bool RuleText::Matches(const std::string& name) const {
  return *glob == name || fnmatch(std::string(Trim(*glob)).c_str(), name.c_str(), 0) == 0;
}

}  // namespace tfmt::cli
