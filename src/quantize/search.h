// Searching for the scale and offset of each group that give the least weighted squared error.
//
// For given codes, the best scale and offset are those of a straight line fitted by least squares.
// So the search tries a range of lines, rounds the values with each, corrects the line, and keeps
// the best. Take the values 0.9, -0.4 and 0.3, and the levels -2 to 1. The scale -0.45 gives the
// levels -2, 1 and -1, for which the best scale is -0.417. If the last value weighs a hundred times
// as much as the others, the best one is -0.307.
//
// The search takes any real numbers. quantize/polish.h then finds the best that fields can hold.

#ifndef TFMT_QUANTIZE_SEARCH_H_
#define TFMT_QUANTIZE_SEARCH_H_

#include "cpu/kernels/search.h"
#include "quantize/fit_rules.h"

namespace tfmt {

// The values of a panel, arranged so that the errors of many lines can be measured quickly.
class GroupErrors {
 public:
  // `weights` has one for each value, or is null, and then outliers weigh more. `levels` are the
  // values of code - zero.
  GroupErrors(const Cells& values, const Cells* weights, Extents groups, const Levels& levels,
              Arena& arena);

  Extents groups() const { return groups_; }
  const Levels& levels() const { return levels_; }
  // The sum of each group's weights.
  const float* weights() const { return weight_sums_; }

  // Makes each group that has values of both signs count as if it also had many zeros. Requires
  // levels that are whole numbers in a row, and lines with offsets.
  void FavourZero(const Ranges& ranges, Arena& arena);
  // The weight of those zeros in each group, or null.
  const float* zero_weights() const { return zero_weights_; }

  // The moments of each group, which are valid until the next call.
  const Moments& Measure(const Lines& lines);

 private:
  // Takes numbers from the order of the values to that of the samples.
  float* ToLanes(const Cells& numbers, Arena& arena) const;
  // Adds the zeros of FavourZero to the moments.
  void AddZeros(const Lines& lines);
  // Replaces the numbers of all lanes by their sum for each group.
  void JoinLanes(float* numbers) const;

  Extents groups_;
  Levels levels_;
  int64_t lanes_per_group_;  // A large group takes a whole block, since a panel has few of them.
  Samples samples_ = {};
  float* weight_sums_ = nullptr;
  float* zero_weights_ = nullptr;
  Lines lane_lines_ = {};
  Moments moments_ = {};
};

// What a search may choose.
struct SearchSpace {
  OffsetRule offsets;
  bool either_sign;  // Of the scale.
  bool is_weighed;   // Uneven weights can make a line best that is far from the usual one.
};

// The best scales and offsets for groups with these `ranges`, with a zero of 0.
AffineTerms SearchLines(GroupErrors& errors, const Ranges& ranges, const SearchSpace& space,
                        Arena& arena);

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_SEARCH_H_
