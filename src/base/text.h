// Building messages, and taking text apart.

#ifndef TFMT_BASE_TEXT_H_
#define TFMT_BASE_TEXT_H_

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/string_view.h"
#include "base/display.h"
#include "tfmt/dtype.h"
#include "tfmt/index_map.h"

namespace tfmt {

void Append(std::string& out, std::string_view text);
void Append(std::string& out, char letter);
void Append(std::string& out, double value);
void Append(std::string& out, DType dtype);
void Append(std::string& out, DimSpan dims);  // "[2,17,5,3]"
// Abseil 20220623 has a string_view of its own.
template <std::same_as<absl::string_view> T>
void Append(std::string& out, T text) {
  out.append(text.data(), text.size());
}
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

struct CodePoint {
  uint32_t value;
  size_t length;  // 0 if the bytes are not UTF-8; `value` is then the first byte.
};

// `text` must not be empty.
CodePoint FirstCodePoint(std::string_view text);
bool IsUtf8(std::string_view text);

std::string_view Trim(std::string_view text);
std::vector<std::string_view> SplitText(std::string_view text, char separator);
std::string LowerCase(std::string_view text);

// A whole decimal number, with nothing around it.
std::optional<int64_t> ParseInteger(std::string_view text);

// "1 tensor", "2 tensors"
std::string CountText(int64_t count, std::string_view noun);

}  // namespace tfmt

#endif  // TFMT_BASE_TEXT_H_
