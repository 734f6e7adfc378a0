#include "formats/tag.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "layout/map_checks.h"

namespace tfmt {
namespace {

constexpr std::string_view kAbstractAxes = "abcdefghijklmnopqrstuvwxyz";

// The letters that named tags use, each set in logical order.
constexpr auto kActivationAxes = std::to_array<std::string_view>({"nc", "ncw", "nchw", "ncdhw"});
constexpr auto kWeightAxes =
    std::to_array<std::string_view>({"oi", "oiw", "oihw", "oidhw", "goiw", "goihw", "goidhw"});
constexpr auto kOtherAxes = std::to_array<std::string_view>(
    {"x", "ncl", "goi", "tn", "tnc", "ldnc", "ldigo", "ldio", "ldgo"});

// The unblocked tags that print under a name: those that oneDNN names.
constexpr auto kPlainNames = std::to_array<std::string_view>(
    {"nc",    "cn",    "ncw",    "nwc",    "nchw",   "nhwc",   "chwn",  "ncdhw",
     "ndhwc", "wio",   "woi",    "iwo",    "hwio",   "hwoi",   "iohw",  "iodhw",
     "dhwio", "dhwoi", "idhwo",  "gowi",   "wigo",   "gwio",   "gohwi", "hwigo",
     "giohw", "ghwio", "goidhw", "godhwi", "giodhw", "dhwigo", "gdhwio"});

// MegEngine's and MNN's names, which follow no grammar.
constexpr auto kVendorNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"NCHW4", "nChw4c"},
    {"NCHW8", "nChw8c"},
    {"NCHW32", "nChw32c"},
    {"NCHW64", "nChw64c"},
    {"NCHW44", "nChw4c"},
    {"NCHW44_DOT", "nChw4c"},
    {"NCHW88", "nChw8c"},
    {"CHWN4", "Chwn4c"},
    {"NHWCD4", "nhCw4c"},
    {"NC4HW4", "nChw4c"},
    {"NC8HW8", "nChw8c"},
    {"NC16HW16", "nChw16c"},
    {"NHWC4", "nhwC4c"},
});

// The letters of `outer` in logical order.
std::optional<std::string_view> LogicalOrder(std::string_view outer) {
  const auto fits = [&](std::string_view axes) {
    return std::is_permutation(axes.begin(), axes.end(), outer.begin(), outer.end());
  };
  if (const std::string_view axes = kAbstractAxes.substr(0, outer.size()); fits(axes)) return axes;
  using Family = absl::Span<const std::string_view>;
  for (const Family family : {Family(kActivationAxes), Family(kWeightAxes), Family(kOtherAxes)}) {
    const auto* axes = std::find_if(family.begin(), family.end(), fits);
    if (axes != family.end()) return *axes;
  }
  return std::nullopt;
}

bool IsBlocked(const Tag& tag, int axis) {
  return std::any_of(tag.blocks.begin(), tag.blocks.end(),
                     [&](const Block& block) { return block.axis == axis; });
}

std::string Spell(const Tag& tag, std::string_view axes) {
  std::string text;
  for (const int axis : tag.order) {
    text += IsBlocked(tag, axis) ? absl::ascii_toupper(axes[axis]) : axes[axis];
  }
  for (const Block& block : tag.blocks) text += Cat(block.size, axes[block.axis]);
  return text;
}

// Activations block their channels, and then perhaps their batch outside those.
bool IsActivationTag(const Tag& tag) {
  if (tag.blocks.back().axis != 1) return false;
  if (tag.blocks.size() == 1) {
    return tag.order.front() == 0 || (tag.rank() == 4 && tag.order == std::vector{1, 2, 3, 0});
  }
  return tag.blocks.size() == 2 && tag.blocks[0].axis == 0 && tag.blocks[0].size >= 16 &&
         tag.rank() > 2 && std::is_sorted(tag.order.begin(), tag.order.end());
}

// Weights keep their spatial axes together, in order and unblocked.
bool IsWeightName(std::string_view name, std::string_view axes) {
  const std::string_view spatial = axes.substr(axes.find('i') + 1);
  return spatial.empty() ? name.starts_with("OI") : name.find(spatial) != std::string_view::npos;
}

}  // namespace

absl::StatusOr<Tag> ParseTag(std::string_view text) {
  for (const auto& [name, tag] : kVendorNames) {
    if (LowerCase(text) == LowerCase(name)) return ParseTag(tag);
  }
  const std::string_view outer(text.begin(),
                               std::find_if_not(text.begin(), text.end(), absl::ascii_isalpha));
  const std::string letters = LowerCase(outer);
  const std::optional<std::string_view> axes =
      letters.empty() || letters.size() > kAbstractAxes.size() ? std::nullopt
                                                               : LogicalOrder(letters);
  if (!axes) return absl::NotFoundError(Cat("unknown format ", Quoted(text)));
  Tag tag;
  for (const char letter : letters) tag.order.push_back(static_cast<int>(axes->find(letter)));
  bool all_capitals = true;
  for (std::string_view rest = text.substr(outer.size()); !rest.empty();) {
    const size_t length = std::min(rest.find_first_not_of("0123456789"), rest.size());
    const std::optional<int64_t> size = ParseInteger(rest.substr(0, length));
    const size_t axis = length < rest.size() ? axes->find(rest[length]) : std::string_view::npos;
    if (!size || *size < 1 || !InLimit(*size) || axis == std::string_view::npos) {
      return absl::NotFoundError(Cat("format ", Quoted(text), " has ", Quoted(rest),
                                     " where a block such as '16", axes->back(), "' belongs"));
    }
    if (tag.order.size() + tag.blocks.size() == kMaxDigits) {
      return Invalid("format ", Quoted(text), " has too many blocks");
    }
    all_capitals = all_capitals && absl::ascii_isupper(outer[letters.find(rest[length])]);
    if (*size > 1) tag.blocks.push_back({static_cast<int>(axis), *size});
    rest.remove_prefix(length + 1);
  }
  if (!all_capitals) {
    return Invalid("format ", Quoted(text), " needs a capital for each blocked axis; did you mean ",
                   Quoted(Spell(tag, *axes)), "?");
  }
  return tag;
}

std::string AbstractName(const Tag& tag) { return Spell(tag, kAbstractAxes); }

std::string CommonName(const Tag& tag) {
  if (tag.blocks.empty()) {
    for (const std::string_view name : kPlainNames) {
      if (std::ssize(name) == tag.rank() && *ParseTag(name) == tag) return std::string(name);
    }
    return AbstractName(tag);
  }
  for (const std::string_view axes : kActivationAxes) {
    if (std::ssize(axes) == tag.rank() && IsActivationTag(tag)) return Spell(tag, axes);
  }
  for (const std::string_view axes : kWeightAxes) {
    if (std::ssize(axes) == tag.rank() && IsWeightName(Spell(tag, axes), axes)) {
      return Spell(tag, axes);
    }
  }
  return AbstractName(tag);
}

std::optional<Tag> TagOfDigits(const IndexMap& map) {
  if (map.rank() == 0 || map.rank() > std::ssize(kAbstractAxes)) return std::nullopt;
  Tag tag;
  for (const Digit& digit : map.digits) {
    if (std::find(tag.order.begin(), tag.order.end(), digit.axis) == tag.order.end()) {
      tag.order.push_back(digit.axis);
    } else if (digit.size > 1) {
      tag.blocks.push_back({digit.axis, digit.size});
    }
  }
  return tag;
}

Format FormatOfTag(const Tag& tag) {
  return MakeFormat("blocked", {{"tag", AbstractName(tag)}}).value_or(Format());
}

std::vector<std::string> WellKnownTags() {
  std::vector<std::string> names = {"oihw", "ohwi", "goihw", "NCHW", "NHWC", "NCHW16c"};
  names.insert(names.end(), kPlainNames.begin(), kPlainNames.end());
  for (const auto& [name, tag] : kVendorNames) {
    names.emplace_back(name);
    names.emplace_back(tag);
  }
  return names;
}

}  // namespace tfmt
