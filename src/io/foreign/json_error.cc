#include "io/foreign/json_error.h"

#include <simdjson.h>

#include <algorithm>

#include "base/text.h"

namespace tfmt {
namespace {

// Follows the brackets, colons and commas, and leaves each string, number and word to simdjson.
class JsonWalker {
 public:
  explicit JsonWalker(std::string_view json) : rest_(json) {}

  // The text from the first error on, or nothing if there is no error.
  std::optional<std::string_view> FindError() {
    const bool valid = Value(0) && (SkipSpace(), rest_.empty());
    return valid ? std::nullopt : std::optional(rest_);
  }

 private:
  void SkipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool Take(char letter) {
    SkipSpace();
    if (!rest_.starts_with(letter)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  bool Scalar() {
    size_t length = rest_.find_first_of(",:]} \t\r\n");
    if (rest_.starts_with('"')) {
      for (length = 1; length < rest_.size() && rest_[length] != '"';)
        length += rest_[length] == '\\' ? 2 : 1;
      if (length++ >= rest_.size()) return rest_.remove_prefix(rest_.size()), false;
    }
    length = std::min(length, rest_.size());
    if (parser_.parse(rest_.data(), length).error() != simdjson::SUCCESS) return false;
    rest_.remove_prefix(length);
    return true;
  }

  bool Value(size_t depth) {
    const bool object = Take('{');
    if (!object && !Take('[')) return Scalar();
    const char close = object ? '}' : ']';
    if (depth > simdjson::DEFAULT_MAX_DEPTH) return false;
    if (Take(close)) return true;
    do {
      SkipSpace();
      if (object && !(rest_.starts_with('"') && Scalar() && Take(':'))) return false;
      if (!Value(depth + 1)) return false;
    } while (Take(','));
    return Take(close);
  }

  std::string_view rest_;
  simdjson::dom::parser parser_;
};

}  // namespace

std::string DescribeJsonError(std::string_view json, std::string_view message) {
  const std::optional<std::string_view> rest = JsonWalker(json).FindError();
  if (!rest) return std::string(message);
  const std::string_view before = json.substr(0, json.size() - rest->size());
  const std::string place = Cat("line ", std::count(before.begin(), before.end(), '\n') + 1,
                                ", column ", before.size() - (before.rfind('\n') + 1) + 1);
  if (rest->empty()) return Cat("it is cut off at ", place);
  return Cat("the error is at ", place, " (byte ", before.size(), "), before ",
             Quoted(rest->substr(0, std::min<size_t>(rest->find('\n'), 24))));
}

}  // namespace tfmt
