// From what a packer stores to the fields and the formula of its encoding.

#ifndef TFMT_LEARN_DRAFT_H_
#define TFMT_LEARN_DRAFT_H_

#include "learn/stored.h"

namespace tfmt::learning {

// An encoding that has no planes and tiles yet, and what one probe showed of where its fields lie.
struct Draft {
  // Fixes the zero points of a symmetric source if the packer leaves them out. It is an error if
  // the values cannot be had from what the packer stores.
  static absl::StatusOr<Draft> Of(Source& source, const Trace& trace, std::vector<Stored> all);

  Encoding encoding;
  std::vector<Stored> stored;  // For each field.
  Extents shape;
  Packed constants;        // The packer's output, with 0 for each bit of a field.
  std::vector<bool> held;  // For each place, whether a field has it.
};

// `name`, with a number after it if one of `items` has that name.
template <typename Items>
std::string UnusedName(const Items& items, const std::string& name) {
  std::string unused = name;
  const auto has_it = [&](const auto& item) { return item.name == unused; };
  for (int number = 2; std::ranges::any_of(items, has_it); ++number)
    unused = name + std::to_string(number);
  return unused;
}

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_DRAFT_H_
