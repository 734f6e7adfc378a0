#include "core/text.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace tfmt {
namespace {

struct CodePoint {
  uint32_t value;
  size_t length;  // 0 if the bytes are not UTF-8; `value` is then the first byte.
};

CodePoint FirstCodePoint(std::string_view text) {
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

// Control characters, line separators, and the marks that reverse the direction of text.
bool IsControl(uint32_t c) {
  return c < 0x20 || (c >= 0x7F && c < 0xA0) || (c >= 0x2028 && c <= 0x202E) ||
         (c >= 0x2066 && c <= 0x2069);
}

// Escapes controls and the characters in `special`; `invalid` spells a byte that is not UTF-8.
std::string Escape(std::string_view text, std::string_view special,
                   std::string (*invalid)(uint32_t)) {
  std::string out;
  while (!text.empty()) {
    const auto [value, length] = FirstCodePoint(text);
    if (length == 0) {
      out += invalid(value);
    } else if (IsControl(value)) {
      out += absl::StrFormat("\\u%04x", value);
    } else {
      if (special.find(text[0]) != std::string_view::npos) out += '\\';
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return out;
}

// Insertions, deletions, replacements and swaps of neighbours cost 2; a change of case costs 1.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = 2 * (i + j);
        continue;
      }
      const bool alike = absl::ascii_tolower(a[i - 1]) == absl::ascii_tolower(b[j - 1]);
      const size_t replace = a[i - 1] == b[j - 1] ? 0 : alike ? 1 : 2;
      cost[i][j] = std::min({cost[i - 1][j] + 2, cost[i][j - 1] + 2, cost[i - 1][j - 1] + replace});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 2);
      }
    }
  }
  return cost.back().back();
}

}  // namespace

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

std::string Printable(std::string_view text) {
  return Escape(text, "", [](uint32_t byte) { return absl::StrFormat("\\x%02x", byte); });
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 200;
  return Cat("'", Printable(text.substr(0, kLongest)), text.size() > kLongest ? "...'" : "'");
}

std::string JsonString(std::string_view text) {
  return Cat('"', Escape(text, "\"\\", [](uint32_t) { return std::string("\\ufffd"); }), '"');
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

std::string Suggestion(std::string_view text, const std::vector<std::string>& candidates) {
  constexpr size_t kLongest = 128;
  if (text.size() > kLongest) return "";
  const std::string* nearest = nullptr;
  size_t limit = 3 + text.size() / 2;
  for (const std::string& candidate : candidates) {
    if (candidate.size() > kLongest) continue;
    // The start of a name is as near to it as one wrong letter.
    const bool begins =
        text.size() > 3 && candidate.size() > text.size() && candidate.starts_with(text);
    const size_t distance = begins ? 1 : EditDistance(text, candidate);
    if (distance < limit) {
      limit = distance;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : Cat("; did you mean ", Quoted(*nearest), "?");
}

}  // namespace tfmt
