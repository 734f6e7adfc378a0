// What a file says besides its tensors. Most files hold only text. GGUF also has numbers and
// arrays, in a fixed order, and a .tfmt file can keep those.

#ifndef TFMT_METADATA_H_
#define TFMT_METADATA_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace tfmt {
struct ItemsInFile;  // Internal.
}  // namespace tfmt

#pragma GCC visibility push(default)
namespace tfmt {

// Names, keys and values are UTF-8.
using Metadata = std::map<std::string, std::string>;

// One item, or an array of items of one type.
//
//   const MetadataValue layers = {std::vector<uint32_t>{30}};
//   const MetadataValue tokens = {std::vector<std::string>{"a", "b"}, true};
struct MetadataValue {
  // The index of an alternative is GGUF's number for that type. Nested values are arrays.
  using Items = std::variant<std::vector<uint8_t>, std::vector<int8_t>, std::vector<uint16_t>,
                             std::vector<int16_t>, std::vector<uint32_t>, std::vector<int32_t>,
                             std::vector<float>, std::vector<bool>, std::vector<std::string>,
                             std::vector<MetadataValue>, std::vector<uint64_t>,
                             std::vector<int64_t>, std::vector<double>>;

  // Such as "u32", or "text[49152]" for an array.
  std::string TypeName() const;
  // Text is given as it is, and all else as JSON. An array ends in "..." after `most_items`.
  std::string ToString(size_t most_items = SIZE_MAX) const;

  Items items;
  bool is_array = false;  // If not, there is exactly one item.
  // Set only by Archive::metadata_in_place. `items` is then empty, and gives only the type.
  std::shared_ptr<const ItemsInFile> in_file = {};
};

struct TypedMetadata {
  std::vector<std::pair<std::string, MetadataValue>> pairs;  // No key may come twice.
  uint32_t gguf_version = 3;   // What the header of a GGUF file says: 2 or 3.
  bool gguf_unpadded = false;  // Whether a GGUF file with no tensors ends right after its pairs.
};

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_METADATA_H_
