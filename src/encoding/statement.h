// The words and numbers of a description.

#ifndef TFMT_ENCODING_STATEMENT_H_
#define TFMT_ENCODING_STATEMENT_H_

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/status.h"

namespace tfmt {

// Reads one statement from left to right. After the first error it gives only empty results.
class Statement {
 public:
  explicit Statement(std::string_view text) : rest_(Trim(text)) {}

  bool done() const { return rest_.empty(); }
  bool StartsWithDigit() const {
    return !done() && (absl::ascii_isdigit(rest_[0]) || rest_[0] == '.');
  }
  // Whether `c` comes next, perhaps after a whole number.
  bool HasAfterDigits(char c) const {
    return Trim(rest_.substr(Span(0, absl::ascii_isdigit))).starts_with(c);
  }
  const absl::Status& status() const { return status_; }

  void Fail(const absl::Status& status) {
    status_.Update(status);
    rest_ = {};
  }
  void Expected(std::string_view what) {
    Fail(Invalid("expected ", what, done() ? " at its end" : Cat(" before ", Quoted(rest_))));
  }

  bool Take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    Advance(text.size());
    return true;
  }
  // The same for a word, which must not go on.
  bool TakeWord(std::string_view word) { return Span(0, IsInName) == word.size() && Take(word); }
  // Takes all that is left.
  std::string_view TakeAll() { return Advance(rest_.size()); }
  void Expect(std::string_view text) {
    if (!Take(text)) Expected(Quoted(text));
  }

  std::string Name() {
    const size_t length = Span(0, IsInName);
    if (length == 0) Expected("a name");
    return std::string(Advance(length));
  }

  int64_t Integer(std::string_view what = "a whole number") {
    const size_t length = Span(rest_.starts_with('-') ? 1 : 0, absl::ascii_isdigit);
    const std::optional<int64_t> value = ParseInteger(rest_.substr(0, length));
    if (!value) Expected(what);
    Advance(length);
    return value.value_or(0);
  }

  float Number() {
    const auto in_number = [](char c) { return absl::ascii_isdigit(c) || c == '.'; };
    size_t length = Span(rest_.starts_with('-') ? 1 : 0, in_number);
    if (length + 1 < rest_.size() && absl::ascii_tolower(rest_[length]) == 'e') {
      length = Span(length + 2, absl::ascii_isdigit);
    }
    float value = 0;
    if (!absl::SimpleAtof({rest_.data(), length}, &value)) Expected("a number");
    Advance(length);
    return value;
  }

 private:
  static bool IsInName(char c) { return absl::ascii_isalnum(c) || c == '_'; }

  template <typename Predicate>
  size_t Span(size_t from, Predicate holds) const {
    return std::find_if_not(rest_.begin() + from, rest_.end(), holds) - rest_.begin();
  }
  std::string_view Advance(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_ = Trim(rest_.substr(taken.size()));
    return taken;
  }

  std::string_view rest_;
  absl::Status status_;
};

}  // namespace tfmt

#endif  // TFMT_ENCODING_STATEMENT_H_
