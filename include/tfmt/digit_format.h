// Formats that are defined by a list of digits, with no code. Safe to use from many threads.

#ifndef TFMT_DIGIT_FORMAT_H_
#define TFMT_DIGIT_FORMAT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/format.h"

#pragma GCC visibility push(default)
namespace tfmt {

// One digit of a format, before the shape is known.
struct DigitRule {
  int axis = 0;
  // The first digit of each axis has no size, and grows to cover the axis. The others have one.
  std::optional<int64_t> size = std::nullopt;
  // The stride is rounded up to a multiple of this many elements, which may leave gaps.
  int64_t alignment = 1;
};

// A kind without parameters, for RegisterFormatKind. `digits` go from outer to inner, and each
// one's stride is the room that the later ones take. If their axes are 0 to r - 1, the format has
// rank r. If they are -r to -1, they are the last axes of any rank from r up, and the axes before
// those are outermost, in order. `xor_terms` are applied to every offset that the digits give.
//
//   // Panels of 8 rows, each starting at a multiple of 64 elements.
//   DigitKind("panels", "", {{.axis = -2, .alignment = 64}, {.axis = -1}, {.axis = -2, .size = 8}})
absl::StatusOr<FormatKind> DigitKind(const std::string& name, std::string summary,
                                     std::vector<DigitRule> digits,
                                     const std::vector<XorTerm>& xor_terms = {});

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_DIGIT_FORMAT_H_
