// Building messages, and showing users' text safely.

#ifndef TFMT_CORE_TEXT_H_
#define TFMT_CORE_TEXT_H_

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tfmt/dtype.h"
#include "tfmt/index_map.h"

namespace tfmt {

void Append(std::string& out, std::string_view text);
void Append(std::string& out, char letter);
void Append(std::string& out, double value);
void Append(std::string& out, DType dtype);
void Append(std::string& out, DimSpan dims);  // "[2,17,5,3]"
template <std::integral T>
void Append(std::string& out, T value) {
  out += std::to_string(value);
}

// Like absl::StrCat, which takes neither std::string_view (in Abseil 20220623) nor our types.
template <typename... Parts>
std::string Cat(const Parts&... parts) {
  std::string out;
  (Append(out, parts), ...);
  return out;
}

bool IsUtf8(std::string_view text);

// `text` with everything that a terminal would act on, and invalid UTF-8, written as escapes.
std::string Printable(std::string_view text);

// Printable text in quotes, cut short if long: for naming users' text in a message.
std::string Quoted(std::string_view text);

// A JSON string literal. Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view text);

std::string_view Trim(std::string_view text);
std::vector<std::string_view> SplitText(std::string_view text, char separator);
std::string LowerCase(std::string_view text);

// A whole decimal number, with nothing around it.
std::optional<int64_t> ParseInteger(std::string_view text);

// "; did you mean 'x'?" for the nearest candidate, or "" if none is near.
std::string Suggestion(std::string_view text, const std::vector<std::string>& candidates);

}  // namespace tfmt

#endif  // TFMT_CORE_TEXT_H_
