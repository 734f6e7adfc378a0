// Parsing formats, and the lists and parameters that they are made of.

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "formats/builtin.h"

namespace tfmt {
namespace {

constexpr size_t kLongestCall = 4096;

std::vector<std::string> KnownNames() {
  std::vector<std::string> names;
  for (const FormatKind& kind : FormatKinds()) {
    names.push_back(kind.name);
    names.insert(names.end(), kind.examples.begin(), kind.examples.end());
  }
  for (std::string& tag : WellKnownTags()) names.push_back(std::move(tag));
  return names;
}

}  // namespace

absl::StatusOr<Dims> ParseDims(std::string_view text) {
  std::string_view inside = Trim(text);
  if ((inside.starts_with('(') && inside.ends_with(')')) ||
      (inside.starts_with('[') && inside.ends_with(']'))) {
    inside = Trim(inside.substr(1, inside.size() - 2));
  }
  if (inside.size() > 1 && inside.ends_with(',')) inside.remove_suffix(1);
  Dims numbers;
  if (inside.empty()) return numbers;
  const std::string list = absl::StrReplaceAll(
      std::string(inside), {{"x", ","}, {"X", ","}, {"×", ","}, {"\u00A0", " "}, {"\u2212", "-"}});
  const bool spaced = list.find(',') == std::string::npos;
  for (const std::string_view part : SplitText(list, spaced ? ' ' : ',')) {
    if (spaced && part.empty()) continue;
    const std::optional<int64_t> number = ParseInteger(part);
    if (!number) return Invalid(Quoted(text), " is not a list of whole numbers, such as 2,17,5,3");
    numbers.push_back(*number);
  }
  return numbers;
}

absl::StatusOr<NameWithParams> ParseNameWithParams(std::string_view text) {
  if (text.size() > kLongestCall) {
    return Invalid(Quoted(text), " is longer than the limit of ", kLongestCall, " bytes");
  }
  text = Trim(text);
  const size_t open = text.find('(');
  NameWithParams call = {std::string(Trim(text.substr(0, open))), {}};
  if (open == std::string_view::npos) return call;
  int depth = 0;
  size_t start = open + 1;
  for (size_t i = open; i < text.size(); ++i) {
    depth += text[i] == '(' ? 1 : text[i] == ')' ? -1 : 0;
    if (depth > 1 || (depth == 1 && text[i] != ',')) continue;
    const std::string_view param = Trim(text.substr(start, i - start));
    start = i + 1;
    const size_t equals = param.find('=');
    if (!param.empty()) {
      if (equals == std::string_view::npos) {
        return Invalid(Quoted(text), " has ", Quoted(param), " where key=value belongs");
      }
      const std::string key(Trim(param.substr(0, equals)));
      if (!call.params.emplace(key, Trim(param.substr(equals + 1))).second) {
        return Invalid(Quoted(text), " gives ", Quoted(key), " twice");
      }
    }
    if (depth > 0) continue;
    if (start == text.size()) return call;
    return Invalid(Quoted(text), " goes on after its closing bracket");
  }
  return Invalid(Quoted(text), " lacks a closing bracket");
}

absl::StatusOr<Format> ParseFormat(std::string_view text) {
  TFMT_ASSIGN_OR_RETURN(const NameWithParams call, ParseNameWithParams(text));
  if (call.name == "default" && call.params.empty()) return Format();
  absl::StatusOr<Format> format = MakeFormat(call.name, call.params);
  if (format.ok() || format.status().code() != absl::StatusCode::kNotFound) return format;
  if (!call.params.empty()) {
    const auto tag = call.params.find("tag");
    const bool bad_tag = tag != call.params.end() && !ParseTag(tag->second).ok();
    const std::string suggestion = Suggestion(bad_tag ? tag->second : call.name, KnownNames());
    return Invalid(
        std::string(format.status().message()),
        suggestion.empty() && !bad_tag ? "; if a plug-in has it, load that first" : suggestion);
  }
  absl::StatusOr<Tag> tag = ParseTag(call.name);
  if (tag.ok()) return InternTag(*std::move(tag));
  if (tag.status().code() != absl::StatusCode::kNotFound) return tag.status();
  return Invalid(std::string(tag.status().message()), Suggestion(call.name, KnownNames()));
}

}  // namespace tfmt
