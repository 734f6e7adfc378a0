// One axis of an index map in its simplest form, and what follows from that form.
//
// Take the channels of nChw16c, with 15 pixels. Their digits have the strides 240 and 1, so their
// places are {1, stride 1} and {16, stride 240}, and channel 35 lies at 2 x 240 + 3. The slice of
// channels 16 to 31 stays inside one block, so its outer digit never changes. That digit goes into
// the base, which becomes 240, and the axis is then linear with stride 1. Comparing and planning
// work on this form, so two maps with the same addresses are treated alike however they were made.

#ifndef TFMT_LAYOUT_AXIS_MAP_H_
#define TFMT_LAYOUT_AXIS_MAP_H_

#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "tfmt/index_map.h"

namespace tfmt {

// A digit, given by its place value in the position.
struct Place {
  int64_t value = 1;
  int64_t stride = 0;
  friend bool operator==(const Place&, const Place&) = default;
};

// The part of an element's offset that one axis gives.
struct AxisMap {
  // Axis `axis` of `map`, for indices below `count`. Digits that never change over those indices go
  // into `base`, and neighbours that act as one digit are merged.
  static AxisMap Of(const IndexMap& map, int axis, int64_t count);

  int64_t Position(int64_t index) const { return window.origin + window.step * index; }

  int64_t At(int64_t index) const {
    int64_t position = Position(index);
    int64_t offset = base;
    for (size_t i = places.size() - 1; i > 0; --i) {
      offset += position / places[i].value * places[i].stride;
      position %= places[i].value;
    }
    return offset + position * places[0].stride;
  }

  // If so, the window is the identity and At(i) is base + i * stride().
  bool linear() const { return places.size() == 1; }
  int64_t stride() const { return places[0].stride; }

  int64_t base = 0;
  Window window;
  absl::InlinedVector<Place, 3> places = {Place{}};  // Inner to outer; the first has value 1.
};

// The lowest and one past the highest offset of the indices below `counts`, none of which is 0.
std::pair<int64_t, int64_t> OffsetRange(const IndexMap& map, DimSpan counts);

// Whether each index below `counts` is as far from the first element in `a` as in `b`, comparing
// the axes from `from_axis` on.
bool SameAddresses(const IndexMap& a, const IndexMap& b, DimSpan counts, int from_axis = 0);

enum class Overlap { kNo, kYes, kUnknown };

// Whether two indices below `counts` have one offset. kUnknown needs interleaved strides and more
// than 2^26 elements.
Overlap SelfOverlap(const IndexMap& map, DimSpan counts);

// Steps `index` through `shape` in row-major order; false once it has wrapped around to zeros.
bool NextIndex(Dims& index, DimSpan shape);

}  // namespace tfmt

#endif  // TFMT_LAYOUT_AXIS_MAP_H_
