// Showing text and sizes to people.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/text.h"

namespace tfmt {
namespace {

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

constexpr size_t kLongestSuggestion = 128;

// Insertions, deletions, replacements and swaps of neighbours cost 2; a change of case costs 1.
// Gives `limit` once the distance cannot be less, since most names are far from most others.
size_t EditDistance(std::string_view a, std::string_view b, size_t limit) {
  if (2 * (std::max(a.size(), b.size()) - std::min(a.size(), b.size())) >= limit) return limit;
  // Entry j of row i is the distance between the first i letters of a and the first j of b.
  size_t rows[3][kLongestSuggestion + 1];
  for (size_t j = 0; j <= b.size(); ++j) rows[0][j] = 2 * j;
  for (size_t i = 1; i <= a.size(); ++i) {
    size_t* row = rows[i % 3];
    const size_t* above = rows[(i + 2) % 3];
    size_t least = row[0] = 2 * i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool alike = absl::ascii_tolower(a[i - 1]) == absl::ascii_tolower(b[j - 1]);
      const size_t replace = a[i - 1] == b[j - 1] ? 0 : alike ? 1 : 2;
      row[j] = std::min(std::min(above[j], row[j - 1]) + 2, above[j - 1] + replace);
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], rows[(i + 1) % 3][j - 2] + 2);
      least = std::min(least, row[j]);
    }
    if (least >= limit) return limit;
  }
  return rows[a.size() % 3][b.size()];
}

}  // namespace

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

std::string SizeText(int64_t bytes) {
  if (bytes < 1000) return Cat(bytes, " B");
  auto size = static_cast<double>(bytes) / 1000;
  const char* unit = "kMGTPE";
  for (; size >= 999.95; size /= 1000) ++unit;
  return absl::StrFormat("%.1f %cB", size, *unit);
}

std::string Suggestion(std::string_view text, const std::vector<std::string>& candidates) {
  if (text.size() > kLongestSuggestion) return "";
  const std::string* nearest = nullptr;
  size_t limit = 3 + text.size() / 2;
  for (const std::string& candidate : candidates) {
    if (candidate.size() > kLongestSuggestion) continue;
    // The start of a name is as near to it as one wrong letter.
    const bool begins =
        text.size() > 3 && candidate.size() > text.size() && candidate.starts_with(text);
    const size_t distance = begins ? 1 : EditDistance(text, candidate, limit);
    if (distance < limit) {
      limit = distance;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : Cat("; did you mean ", Quoted(*nearest), "?");
}

}  // namespace tfmt
