// Writing JSON.

#ifndef TFMT_TOOLS_CLI_JSON_H_
#define TFMT_TOOLS_CLI_JSON_H_

#include <charconv>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "cli/support.h"

namespace tfmt::cli {

// The text of one JSON value.
class Json {
 public:
  // NOLINTBEGIN(google-explicit-constructor): values convert, so that objects read as lists.
  Json() : text_("null") {}
  Json(std::string_view text) : text_(JsonString(text)) {}
  Json(const std::string& text) : text_(JsonString(text)) {}
  Json(const char* text) : text_(JsonString(text)) {}
  Json(DType dtype) : Json(DTypeName(dtype)) {}
  Json(bool value) : text_(value ? "true" : "false") {}
  template <std::integral T>
  Json(T value) : text_(Cat(value)) {}
  // JSON has no infinities and no NaN; they become null.
  Json(double value) : text_(std::isfinite(value) ? Shortest(value) : "null") {}
  Json(DimSpan dims) : text_(Cat(dims)) {}
  Json(const Dims& dims) : text_(Cat(dims)) {}
  // NOLINTEND(google-explicit-constructor)

  using Members = std::vector<std::pair<std::string, Json>>;

  static Json Object(const Members& members) {
    return Joined('{', members, '}', [](const auto& member) {
      return Cat(JsonString(member.first), ":", member.second.text_);
    });
  }

  static Json List(const std::vector<Json>& items) {
    return Joined('[', items, ']', [](const Json& item) { return item.text_; });
  }

  const std::string& text() const { return text_; }

 private:
  // The fewest digits that read back as `value`.
  static std::string Shortest(double value) {
    char digits[32];
    return {digits, std::to_chars(digits, std::end(digits), value).ptr};
  }

  template <typename Items, typename Spell>
  static Json Joined(char open, const Items& items, char close, Spell spell) {
    Json json;
    json.text_ = open;
    for (const auto& item : items) json.text_ += Cat(json.text_.size() > 1 ? "," : "", spell(item));
    json.text_ += close;
    return json;
  }

  std::string text_;
};

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_JSON_H_
