#include "base/text.h"

#include <algorithm>
#include <cassert>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tfmt {

CodePoint FirstCodePoint(std::string_view text) {
  assert(!text.empty());
  const uint32_t lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return {lead, 0};
  uint32_t value = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if ((byte & 0xC0) != 0x80) return {lead, 0};
    value = value << 6 | (byte & 0x3F);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = value >= 0xD800 && value < 0xE000;
  if (value < kSmallest[length] || value > 0x10FFFF || surrogate) return {lead, 0};
  return {value, length};
}

void Append(std::string& out, std::string_view text) { out += text; }
void Append(std::string& out, char letter) { out += letter; }
void Append(std::string& out, double value) { absl::StrAppend(&out, value); }
void Append(std::string& out, DType dtype) { out += DTypeName(dtype); }
void Append(std::string& out, DimSpan dims) {
  absl::StrAppend(&out, "[", absl::StrJoin(dims, ","), "]");
}

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t length = FirstCodePoint(text).length;
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string_view Trim(std::string_view text) {
  while (!text.empty() && absl::ascii_isspace(text.front())) text.remove_prefix(1);
  while (!text.empty() && absl::ascii_isspace(text.back())) text.remove_suffix(1);
  return text;
}

std::vector<std::string_view> SplitText(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t at = 0; (at = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(Trim(text.substr(0, at)));
    text.remove_prefix(at + 1);
  }
  parts.push_back(Trim(text));
  return parts;
}

std::string LowerCase(std::string_view text) { return absl::AsciiStrToLower(std::string(text)); }

std::optional<int64_t> ParseInteger(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string CountText(int64_t count, std::string_view noun) {
  return Cat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace tfmt
