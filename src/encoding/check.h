// The parts of CompleteEncoding.

#ifndef TFMT_ENCODING_CHECK_H_
#define TFMT_ENCODING_CHECK_H_

#include "base/status.h"
#include "encoding/encoding.h"

namespace tfmt {

inline absl::Status CheckCount(size_t count, size_t limit, std::string_view what) {
  if (count <= limit) return absl::OkStatus();
  return Invalid(count, " ", what, " are past the limit of ", limit);
}

template <typename Items>
bool HasIndex(const Items& items, int index) {
  return index >= 0 && index < std::ssize(items);
}

// Checks what the numbers of the fields mean: tables, terms, derived fields, groups and padding.
// The fields must have their bits and cells. It marks those that are carried.
absl::Status CompleteFormula(Encoding& encoding);

}  // namespace tfmt

#endif  // TFMT_ENCODING_CHECK_H_
