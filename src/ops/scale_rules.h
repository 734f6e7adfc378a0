// From the ranges of groups of values to their scales and zero points.

#ifndef TFMT_OPS_SCALE_RULES_H_
#define TFMT_OPS_SCALE_RULES_H_

#include "tfmt/quantize.h"

namespace tfmt {

class ScaleChooser {
 public:
  ScaleChooser(DType stored, ScaleRule rule, DType scales);

  bool has_zero_points() const { return rule_ == ScaleRule::kAsymmetric || bottom_ == 0; }
  bool needs_both_ends() const { return rule_ == ScaleRule::kAsymmetric; }

  // `highs` become the scales, and `lows` the zero points if there are any. Unless both ends are
  // needed, `highs` are the largest magnitudes and `lows` are not read. Refuses a range that is not
  // finite, or is too large for the dtype of the scales.
  absl::Status Choose(float* lows, float* highs, int64_t count) const;

 private:
  DType stored_;
  ScaleRule rule_;
  DType scales_;
  double bottom_;  // The lowest stored value.
  double top_;
};

}  // namespace tfmt

#endif  // TFMT_OPS_SCALE_RULES_H_
