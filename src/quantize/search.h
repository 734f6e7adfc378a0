// Searching for the scale and offset of each group that give the least squared error.
//
// For given codes, the best scale and offset are those of a straight line fitted by least squares.
// So the search tries a range of scales, rounds the values with each, fits the line, and keeps the
// best. Each group takes a lane of a vector. Every error comes from sums over a group: its size,
// the sum of its values, and its Moments. So those are all that a weight for each value changes.

#ifndef TFMT_QUANTIZE_SEARCH_H_
#define TFMT_QUANTIZE_SEARCH_H_

#include "quantize/fit_rules.h"

namespace tfmt {

class ScaleSearch {
 public:
  // `levels` are the values of code - zero.
  ScaleSearch(const Cells& values, Extents groups, const Levels& levels, Arena& arena);

  // Improves `scales` and `offsets`, with which the levels just cover each group.
  void Improve(const Cells& scales, const Cells& offsets, OffsetRule kind);

  // Returns each group's squared error with these scales and offsets, minus a constant that depends
  // only on the group's values.
  Cells Errors(const Cells& scales, const Cells& offsets);

 private:
  void Measure(const float* scales, const float* offsets);
  float* NewArray() { return arena_.New(groups_).floats(); }

  Arena& arena_;
  Extents groups_;
  int64_t count_;
  int64_t group_size_;
  int64_t pitch_;
  Levels levels_;
  float* values_;  // Transposed: a row has one value of each group.
  float* sums_;
  float* inverses_;
  Moments moments_;
};

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_SEARCH_H_
