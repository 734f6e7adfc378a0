#include "convert/glob.h"

#include <fnmatch.h>

#include <algorithm>
#include <clocale>
#include <numeric>

#include "base/text.h"

namespace tfmt {
namespace {

constexpr char kGlobSigns[] = "*?[]\\";

bool LessBackwards(std::string_view a, std::string_view b) {
  return std::lexicographical_compare(a.rbegin(), a.rend(), b.rbegin(), b.rend());
}

}  // namespace

bool GlobMatches(const std::string& glob, const std::string& name) {
  // In this locale '?' matches a character and not a byte, whatever locale the program has.
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(utf8);
  // fnmatch would stop at a NUL.
  std::string text = name;
  std::replace(text.begin(), text.end(), '\0', '\1');
  const bool matches = fnmatch(glob.c_str(), text.c_str(), 0) == 0;
  uselocale(before);
  return matches;
}

std::vector<std::string> SplitAtStars(const std::string& glob) {
  std::vector<std::string> parts(1);
  for (size_t at = 0, length = 1; at < glob.size(); at += length) {
    // The first character of a set may be ']'.
    const size_t close =
        glob[at] != '[' ? std::string::npos
                        : glob.find(']', at + (glob[at + 1] == '!' || glob[at + 1] == '^' ? 3 : 2));
    length = close != std::string::npos ? close + 1 - at : glob[at] == '\\' ? 2 : 1;
    if (glob[at] == '*') {
      parts.emplace_back();
    } else {
      parts.back() += glob.substr(at, length);
    }
  }
  return parts;
}

std::vector<std::string> GlobCaptures(const std::string& glob, const std::string& name) {
  const std::vector<std::string> parts = SplitAtStars(glob);
  std::vector<std::string> captures;
  // The first place from `start` on, between two characters, at which `fits` holds.
  const auto first_place = [&](size_t start, const auto& fits) {
    while (start < name.size() && ((name[start] & 0xC0) == 0x80 || !fits(start))) ++start;
    return start;
  };
  std::string rest = glob;
  for (size_t part = 0, at = 0; part + 1 < parts.size(); ++part) {
    rest.erase(0, parts[part].size() + 1);
    const size_t begin = first_place(
        at, [&](size_t end) { return GlobMatches(parts[part], name.substr(at, end - at)); });
    at = first_place(begin, [&](size_t end) { return GlobMatches(rest, name.substr(end)); });
    captures.push_back(name.substr(begin, at - begin));
  }
  return captures;
}

NameIndex::NameIndex(const std::vector<std::string>& names)
    : names_(names), by_start_(names.size()) {
  std::iota(by_start_.begin(), by_start_.end(), 0);
  by_end_ = by_start_;
  std::sort(by_start_.begin(), by_start_.end(),
            [&](size_t a, size_t b) { return names[a] < names[b]; });
  std::sort(by_end_.begin(), by_end_.end(),
            [&](size_t a, size_t b) { return LessBackwards(names[a], names[b]); });
}

std::vector<size_t> NameIndex::Match(const std::string& glob) const {
  const auto starting = [&](std::string_view start) {
    const auto first = std::partition_point(by_start_.begin(), by_start_.end(),
                                            [&](size_t i) { return names_[i] < start; });
    return std::pair(first, std::partition_point(first, by_start_.end(), [&](size_t i) {
                       return names_[i].starts_with(start);
                     }));
  };
  const auto ending = [&](std::string_view end) {
    const auto first = std::partition_point(
        by_end_.begin(), by_end_.end(), [&](size_t i) { return LessBackwards(names_[i], end); });
    return std::pair(first, std::partition_point(first, by_end_.end(), [&](size_t i) {
                       return names_[i].ends_with(end);
                     }));
  };
  const std::string pattern(Trim(glob));
  for (const std::string* text : {&glob, &pattern}) {
    const auto [first, last] = starting(*text);
    if (first != last && names_[*first] == *text) return {*first};
  }
  const auto heads = starting(pattern.substr(0, pattern.find_first_of(kGlobSigns)));
  const auto tails = ending(pattern.substr(pattern.find_last_of(kGlobSigns) + 1));
  const auto [first, last] =
      heads.second - heads.first < tails.second - tails.first ? heads : tails;
  // Searching for a plain part is much quicker than matching.
  std::string needle;
  for (const std::string& part : SplitAtStars(pattern)) {
    if (part.size() > needle.size() && part.find_first_of(kGlobSigns) == std::string::npos)
      needle = part;
  }
  std::vector<size_t> matches;
  std::copy_if(first, last, std::back_inserter(matches), [&](size_t i) {
    return names_[i].find(needle) != std::string::npos && GlobMatches(pattern, names_[i]);
  });
  return matches;
}

}  // namespace tfmt
