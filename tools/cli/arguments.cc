#include "cli/arguments.h"

#include "absl/strings/ascii.h"
#include "cli/support.h"
#include "convert/rule_values.h"
#include "tfmt/onednn.h"

namespace tfmt::cli {

std::string Normalized(const std::string& text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

std::optional<int64_t> ParseSizeOption(const std::string& flag,
                                       const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  const absl::StatusOr<int64_t> size = ParseSize(*text);
  if (!size.ok()) BadUsage(flag, std::string(size.status().message()));
  return *size;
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
