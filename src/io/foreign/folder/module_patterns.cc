#include "io/foreign/folder/module_patterns.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/text.h"
#include "io/foreign/folder/roles.h"

namespace tfmt {
namespace {

// Tells quickly whether any of many names has a given end. Each name counts as starting with a dot.
class NameEnds {
 public:
  void Add(std::string_view name) {
    reversed_.insert(std::string(name.rbegin(), name.rend()) + '.');
  }
  bool empty() const { return reversed_.empty(); }

  bool Has(std::string_view end) const {
    const std::string wanted(end.rbegin(), end.rend());
    const auto found = reversed_.lower_bound(wanted);
    return found != reversed_.end() && found->starts_with(wanted);
  }

  // The shortest end of `module` that starts at a word, no later than `latest`, and that no name
  // has after `lead`.
  std::optional<std::string_view> ShortestOwnEnd(std::string_view module, size_t latest,
                                                 std::string_view lead) const {
    for (size_t start = latest + 1; start-- > 0;) {
      if (start > 0 && module[start - 1] != '.') continue;
      if (!Has(Cat(lead, module.substr(start)))) return module.substr(start);
    }
    return std::nullopt;
  }

 private:
  std::set<std::string> reversed_;
};

std::string SideTowerPattern() {
  std::string words;
  for (const std::string_view word : kSideTowerWords) words += Cat(words.empty() ? "" : "|", word);
  return Cat(".*(", words, ")");
}

}  // namespace

std::string EscapeForPattern(std::string_view text) {
  constexpr std::string_view kSpecial = R"(\.^$*+?()[]{}|)";
  std::string pattern;
  for (const char letter : text) {
    if (kSpecial.find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

// Towers have layers with equal ends, and their prefixes are what changes most. So a pattern first
// looks for the words of a side tower, and then only has to tell the layers of one side apart.
std::vector<std::string> PatternsFor(const Modules& meant, const Modules& others) {
  NameEnds in_side_towers;
  NameEnds elsewhere;
  for (const std::string_view module : others)
    (IsInSideTower(module) ? in_side_towers : elsewhere).Add(module);
  const std::string side = SideTowerPattern();
  std::set<std::string> patterns;
  for (const std::string_view module : meant) {
    const bool is_side = IsInSideTower(module);
    if (is_side && in_side_towers.empty()) {
      patterns.insert(side + ".*");
      continue;
    }
    std::string guard;
    if (!(is_side ? elsewhere : in_side_towers).empty())
      guard = Cat(is_side ? "(?=" : "(?!", side, ")");
    // A number alone would also match a block.
    const std::string_view word = LastWordOf(module);
    const size_t latest = module.size() - word.size() - (ParseInteger(word) && word != module);
    const auto end = (is_side ? in_side_towers : elsewhere).ShortestOwnEnd(module, latest, ".");
    patterns.insert(end ? Cat(guard, R"((.*\.)?)", EscapeForPattern(*end), "$")
                        : EscapeForPattern(module) + "$");
  }
  return {patterns.begin(), patterns.end()};
}

std::vector<std::string> EndsFor(const Modules& meant, const Modules& others) {
  NameEnds taken;
  for (const std::string_view module : others) taken.Add(module);
  std::set<std::string_view> ends;
  for (const std::string_view module : meant) {
    const std::string_view list = BlockListOf(module);
    const size_t latest = list.empty() ? 0 : module.find('.', list.size() + 1) + 1;
    ends.insert(taken.ShortestOwnEnd(module, latest, "").value_or(module));
  }
  return {ends.begin(), ends.end()};
}

}  // namespace tfmt
