#include "cli/arguments.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "cli/support.h"
#include "tfmt/onednn.h"

namespace tfmt::cli {

std::string Normalized(const std::string& text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

std::optional<int64_t> ParseShardSize(const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  const std::string lower = Normalized(*text);
  const size_t digits = std::min(lower.find_first_not_of("0123456789."), lower.size());
  std::string unit = Normalized(lower.substr(digits));
  if (unit.ends_with('b')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit[1] == 'i';
  const size_t power = unit.empty() ? 0 : std::string_view(" kmgt").find(unit[0]);
  double size = 0;
  if (absl::SimpleAtod(lower.substr(0, digits), &size) && power != std::string_view::npos &&
      (unit.size() < 2 || binary)) {
    size *= std::pow(binary ? 1024 : 1000, power);
    if (size < 1e18) return static_cast<int64_t>(size);
  }
  BadUsage("--shard-size", Quoted(*text), " is not a size, such as 500MB or 2GiB");
}

std::vector<Rule> ParseRules(const std::vector<std::string>& texts) {
  std::vector<Rule> rules;
  for (const std::string& text : texts) rules.push_back(Rule::Parse(text));
  return rules;
}

std::pair<std::string, std::optional<std::string>> ParseTarget(const std::string& target) {
  const size_t colon = target.find(':');
  return {Normalized(target.substr(0, colon)),
          colon == std::string::npos ? std::nullopt : std::optional(target.substr(colon + 1))};
}

void ChooseIsa(const std::string& target) {
  const auto [library, isa] = ParseTarget(target);
  if (library != "onednn")
    BadUsage(
        "--for", Quoted(target),
        " is not onednn or onednn:ISA; pack also takes ggml and torch, with or without an ISA");
  if (!isa) return;
  const absl::Status status = onednn::SetIsa(*isa);
  Unwrap(status, absl::IsInvalidArgument(status) ? "--for" : "");
}

}  // namespace tfmt::cli
