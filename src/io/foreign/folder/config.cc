#include "io/foreign/folder/config.h"

#include "io/catalog.h"
#include "io/file_limits.h"

namespace tfmt {
namespace {

// The place of the first of `stops` in `json` that is in no string and in no brackets.
size_t FindOutside(std::string_view json, std::string_view stops) {
  int64_t depth = 0;
  for (size_t i = 0; i < json.size() && depth >= 0; ++i) {
    const char c = json[i];
    if (depth == 0 && stops.find(c) != std::string_view::npos) return i;
    depth += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? -1 : 0;
    if (c != '"') continue;
    for (++i; i < json.size() && json[i] != '"'; ++i) i += json[i] == '\\' ? 1 : 0;
  }
  return std::string_view::npos;
}

std::optional<std::string_view> BetweenQuotes(std::string_view json) {
  if (json.size() < 2 || json.front() != '"' || json.back() != '"') return std::nullopt;
  return json.substr(1, json.size() - 2);
}

}  // namespace

Config::Config(const Members& members) {
  for (const auto& [key, json] : members) Set(key, json);
}

absl::StatusOr<Config> Config::Parse(std::string_view json) {
  if (json.starts_with("\xEF\xBB\xBF")) json.remove_prefix(3);
  std::string_view rest = Trim(json);
  if (!rest.starts_with('{')) return Damaged("this is not a JSON object");
  Config config;
  // `rest` starts at the brace or the comma before a member.
  while (rest != "}" && Trim(rest.substr(1)) != "}") {
    rest.remove_prefix(1);
    const size_t end = FindOutside(rest, ",}");
    const std::string_view member = rest.substr(0, end);
    const size_t colon = FindOutside(member, ":");
    const std::optional<std::string_view> key = BetweenQuotes(Trim(member.substr(0, colon)));
    const std::string_view value = Trim(member.substr(colon + 1));
    if (end == std::string_view::npos || colon == std::string_view::npos || !key || value.empty() ||
        FindOutside(value, ":") != std::string_view::npos ||
        (rest[end] == '}' && end + 1 != rest.size())) {
      return Damaged("this JSON is cut off or damaged near ", Quoted(Trim(rest).substr(0, 40)));
    }
    config.Set(std::string(*key), std::string(value));
    rest.remove_prefix(end);
  }
  return config;
}

absl::StatusOr<Config> Config::Read(const std::string& path) {
  const absl::StatusOr<std::shared_ptr<const Source>> file = Source::Open({{path}});
  if (absl::IsNotFound(file.status())) return Config();
  TFMT_RETURN_IF_ERROR(file.status());
  const int64_t size = (*file)->size();
  TFMT_RETURN_IF_ERROR(Within(Quoted(path), CheckLimit(size, kMaxConfigBytes, "bytes")));
  TFMT_ASSIGN_OR_RETURN(const Storage bytes, (*file)->Read(0, size));
  return Within(Quoted(path), Parse(TextOf(bytes)));
}

std::string_view Config::Json(const std::string& key) const {
  const auto found = places_.find(key);
  return found == places_.end() ? std::string_view() : members_[found->second].second;
}

std::string Config::Text(const std::string& key) const {
  return LowerCase(BetweenQuotes(Json(key)).value_or(""));
}

std::optional<int64_t> Config::Integer(const std::string& key) const {
  return ParseInteger(Json(key));
}

std::optional<bool> Config::Flag(const std::string& key) const {
  if (Json(key) != "true" && Json(key) != "false") return std::nullopt;
  return Json(key) == "true";
}

Config Config::Object(const std::string& key) const {
  return Json(key).starts_with('{') ? Parse(Json(key)).value_or(Config()) : Config();
}

void Config::Set(const std::string& key, std::string json) {
  const auto [place, is_new] = places_.try_emplace(key, members_.size());
  if (is_new) members_.emplace_back(key, "");
  members_[place->second].second = std::move(json);
}

void Config::Erase(const std::string& key) {
  std::erase_if(members_, [&](const auto& member) { return member.first == key; });
  *this = Config(members_);
}

std::string Config::ToString(int depth) const {
  const std::string line = "\n" + std::string(size_t{2} * depth, ' ');
  std::string json = "{";
  for (const auto& [key, value] : members_)
    json += Cat(json.size() > 1 ? "," : "", line, "  \"", key, "\": ", value);
  return Cat(json, line, depth == 0 ? "}\n" : "}");
}

bool SaysNothing(std::string_view json) {
  if (json.starts_with('[') || json.starts_with('{')) return Trim(json.substr(1)).size() == 1;
  return json.empty() || json == "null" || json == "false" || json == R"("")";
}

std::vector<std::string_view> JsonItems(std::string_view json) {
  std::vector<std::string_view> items;
  if (!json.starts_with('[') || SaysNothing(json)) return items;
  // `json` starts at the bracket or the comma before an item.
  while (!json.starts_with(']')) {
    json.remove_prefix(1);
    const size_t end = FindOutside(json, ",]");
    if (end == std::string_view::npos) break;
    items.push_back(Trim(json.substr(0, end)));
    json.remove_prefix(end);
  }
  return items;
}

}  // namespace tfmt
