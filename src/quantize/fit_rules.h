// The rules that take the range of a group's values to its scale and offset.
#ifndef TFMT_QUANTIZE_FIT_RULES_H_
#define TFMT_QUANTIZE_FIT_RULES_H_

#include "absl/status/statusor.h"
#include "quantize/formula_routine.h"

namespace tfmt {

// The least and the greatest value of each group.
struct Ranges {
  Cells lows;
  Cells highs;
  PanelValues values = {};  // Those that they were found in, if they are at hand.
};

// Refuses values that are not finite. They need no slack. GroupKernels::extremes says when they may
// have 16 bits.
absl::StatusOr<Ranges> FindRanges(const PanelValues& values, Extents groups, Arena& arena);

// The offsets that a fit may choose.
enum class OffsetRule { kNone, kAny, kNotPositive };

struct FitRule {
  // The terms with which the levels cover the ranges.
  AffineTerms Cover(const Ranges& ranges, Arena& arena) const;

  Encoding::Rule name = Encoding::Rule::kAbsMax;  // Neither kNone nor kSearch.
  OffsetRule offsets = OffsetRule::kNone;
  bool fits_zero = false;  // Whether a field of zeros does the work of an offset.
  float zero = 0;
  float bottom = 0;  // The lowest and the highest value of code - zero.
  float top = 0;
};

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_FIT_RULES_H_
