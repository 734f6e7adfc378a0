// oneDNN's format tags, by grammar: "nChw16c", "ABcd8b16a2b".
//
// The letters list the axes from outer to inner. A capital letter marks an axis that is cut into
// blocks, and each number with a small letter is one such block. "nChw16c" is "aBcd16b" in abstract
// letters, so its order is {0, 1, 2, 3} and its only block is 16 of axis 1. IndexMap::Dense turns
// those and a shape into digits.

#ifndef TFMT_FORMATS_TAG_H_
#define TFMT_FORMATS_TAG_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/format.h"

namespace tfmt {

struct Tag {
  int rank() const { return static_cast<int>(order.size()); }
  friend bool operator==(const Tag&, const Tag&) = default;

  std::vector<int> order;     // The axes, outer to inner.
  std::vector<Block> blocks;  // Inside all of them, outer to inner.
};

// Takes oneDNN's abstract and named tags, TVM's layouts, and MegEngine's and MNN's names.
absl::StatusOr<Tag> ParseTag(std::string_view text);

// The tag in the letters a, b, c...
std::string AbstractName(const Tag& tag);

// Its activation name, else its weight name, else its abstract one.
std::string CommonName(const Tag& tag);

// The tag that lists its digits as `map` does. Whether the strides fit is for the caller to check.
std::optional<Tag> TagOfDigits(const IndexMap& map);

// The `blocked` format of a valid tag.
Format FormatOfTag(const Tag& tag);

// Well-known spellings, for suggestions.
std::vector<std::string> WellKnownTags();

}  // namespace tfmt

#endif  // TFMT_FORMATS_TAG_H_
