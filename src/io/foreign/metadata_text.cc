#include "io/foreign/metadata_text.h"

#include <simdjson.h>

#include <charconv>

#include "base/status.h"

namespace tfmt {
namespace {

template <typename T>
std::optional<T> ParseMetadataItem(std::string_view text) {
  if constexpr (std::is_same_v<T, std::string>) {
    return std::string(text);
  } else if constexpr (std::is_same_v<T, bool>) {
    const std::string word = LowerCase(Trim(text));
    if (word != "true" && word != "false" && word != "1" && word != "0") return std::nullopt;
    return word == "true" || word == "1";
  } else if constexpr (std::is_arithmetic_v<T>) {
    text = Trim(text);
    T number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return number;
  } else {
    return std::nullopt;  // Nested arrays cannot be typed in.
  }
}

// The text of each item of a JSON list. Those of `texts` must be strings, and lose their quotes.
std::optional<std::vector<std::string>> ItemsOfList(std::string_view json, bool texts) {
  simdjson::dom::parser parser;
  simdjson::dom::array list;
  if (parser.parse(json.data(), json.size()).get(list) != simdjson::SUCCESS) return std::nullopt;
  std::vector<std::string> items;
  for (const simdjson::dom::element item : list) {
    if (item.is_string() != texts) return std::nullopt;
    items.push_back(texts ? std::string(item.get_string().value_unsafe()) : simdjson::minify(item));
  }
  return items;
}

template <size_t kIndex = 0>
std::optional<MetadataValue> FindEmptyValue(std::string_view item_type, bool is_array) {
  if constexpr (kIndex == std::variant_size_v<MetadataValue::Items>) {
    return std::nullopt;
  } else {
    const MetadataValue::Items none(std::in_place_index<kIndex>);
    if (MetadataValue{none}.TypeName() == item_type) return MetadataValue{none, is_array};
    return FindEmptyValue<kIndex + 1>(item_type, is_array);
  }
}

// One letter for each kind of JSON value.
char JsonKind(std::string_view json) {
  const char first = Trim(json)[0];
  if (first == 'f') return 't';
  return std::string_view("\"[{tn").find(first) == std::string_view::npos ? '0' : first;
}

}  // namespace

std::optional<MetadataValue> EmptyValueOfType(std::string_view type) {
  const bool is_array = type.ends_with("[]");
  return FindEmptyValue(type.substr(0, type.size() - (is_array ? 2 : 0)), is_array);
}

absl::StatusOr<MetadataValue> ParseLike(std::string_view text, const MetadataValue& like) {
  const std::string type = MetadataValue{like.items}.TypeName();
  const auto texts = like.is_array ? ItemsOfList(text, type == "text")
                                   : std::optional(std::vector{std::string(text)});
  if (!texts) return Invalid(Quoted(text), " is not a JSON list of ", type);
  return std::visit(
      [&]<typename T>(const std::vector<T>& /*old*/) -> absl::StatusOr<MetadataValue> {
        std::vector<T> items;
        for (const std::string& each : *texts) {
          std::optional<T> item = ParseMetadataItem<T>(each);
          if (!item) return Invalid("its type is ", type, ", which cannot hold ", Quoted(each));
          items.push_back(*std::move(item));
        }
        return MetadataValue{std::move(items), like.is_array};
      },
      like.items);
}

absl::StatusOr<std::string> JsonLike(std::string_view text, std::string_view like) {
  simdjson::dom::parser parser;
  const bool is_json = parser.parse(text.data(), text.size()).error() == simdjson::SUCCESS;
  const char kind = JsonKind(like);
  if (kind == '"' || (kind == 'n' && !is_json)) return JsonString(text);
  if (is_json && (kind == 'n' || JsonKind(text) == 'n' || JsonKind(text) == kind)) {
    // Python tells 10000.0 from 10000.
    const bool needs_point = kind == '0' && like.find_first_of(".eE") != std::string_view::npos &&
                             ParseInteger(Trim(text));
    return Cat(Trim(text), needs_point ? ".0" : "");
  }
  return Invalid("the config has ", Quoted(like), " there, and ", Quoted(text),
                 " is not JSON of that kind");
}

std::string MinifiedJson(std::string_view json) {
  std::string result(json.size() + simdjson::SIMDJSON_PADDING, '\0');
  size_t length = 0;
  if (simdjson::minify(json.data(), json.size(), result.data(), length) != simdjson::SUCCESS)
    return std::string(json);
  result.resize(length);
  return result;
}

}  // namespace tfmt
