#include "learn/unit.h"

#include <algorithm>

#include "base/status.h"

namespace tfmt::learning {
namespace {

// How many of the places keep `period`, from the first on.
int64_t ReachOf(const int32_t* places, int64_t count, int64_t stride, int64_t period) {
  const int64_t distance = places[period * stride] - places[0];
  int64_t reach = period;
  while (reach < count && places[reach * stride] - places[(reach - period) * stride] == distance)
    ++reach;
  return reach;
}

// The same as PeriodOf, but the places after the last whole period may lie anywhere, as those of a
// narrower last panel do.
int64_t PeriodBeforeEdge(const std::vector<int32_t>& places) {
  const int64_t count = std::ssize(places);
  if (const int64_t period = PeriodOf(places.data(), count, 1); period != 0) return period;
  for (int64_t period = 2; period <= count / 2; ++period) {
    // The last row may have been taken for its copy in the padding.
    const int64_t whole = (count - 1) / period * period;
    if (whole >= 2 * period && PeriodOf(places.data(), whole, 1) == period) return period;
  }
  return 0;
}

// The common period of the copied bits along the first row or column, in values.
int64_t PeriodOfCopies(const Encoding& encoding, const Trace& trace,
                       const std::vector<int32_t>& first_copies, Axis axis) {
  int64_t common = 1;
  for (size_t i = 0; i < encoding.fields.size(); ++i) {
    const Field& field = encoding.fields[i];
    const Extents count = CellCount(field.cell, trace.shape);
    if (field.is_derived() || count.*axis == 1) continue;
    const int64_t stride = field.bits * (axis == &Extents::rows ? count.columns : 1);
    // A computed bit may pass for a copy in some cells, so one bit with a period is enough.
    int64_t cells = 1;
    bool has_period = false;
    bool lacks_period = false;
    for (int bit = 0; bit < field.bits; ++bit) {
      std::vector<int32_t> places(count.*axis);
      for (int64_t cell = 0; cell < count.*axis; ++cell)
        places[cell] = first_copies[trace.firsts[i] + cell * stride + bit];
      if (std::ranges::min(places) < 0) continue;
      const int64_t period = PeriodBeforeEdge(places);
      (period == 0 ? lacks_period : has_period) = true;
      if (period != 0) cells = std::min(std::lcm(cells, period), kMaxUnitValues + 1);
    }
    common = std::lcm(common, cells * field.cell.*axis);
    if ((lacks_period && !has_period) || common > kMaxUnitValues) return 0;
  }
  return common;
}

// Whether no array has padding at `extent`, which shows in their even growth from there.
absl::StatusOr<bool> GrowsEvenly(BlackBox& box, int arrays, Axis axis, int64_t extent) {
  for (int array = 0; array < arrays; ++array) {
    int64_t sizes[3] = {};
    for (int i = 0; i < 3; ++i) {
      Extents shape = box.source.step;
      shape.*axis = extent << i;
      TFMT_ASSIGN_OR_RETURN(sizes[i], box.SizeOf(array, shape));
    }
    if (sizes[2] - sizes[1] != 2 * (sizes[1] - sizes[0])) return false;
  }
  return true;
}

// The smallest multiple of `period` that the packer does not pad, or `period` if none is found.
absl::StatusOr<int64_t> UnpaddedExtent(BlackBox& box, int arrays, Axis axis, int64_t period) {
  const int64_t most_padded = axis == &Extents::rows ? 256 : 512;
  for (const int64_t odd : {1, 3, 5}) {
    int64_t extent = period * odd;
    while (extent < most_padded) extent *= 2;
    if (4 * extent * box.source.step.*OtherAxis(axis) > kMaxProbeValues) break;
    int64_t found = 0;
    for (; extent >= period * odd; extent /= 2) {
      TFMT_ASSIGN_OR_RETURN(const bool even, GrowsEvenly(box, arrays, axis, extent));
      if (!even) break;
      found = extent;
    }
    if (found != 0) return found;
  }
  return period;
}

}  // namespace

int64_t PeriodOf(const int32_t* places, int64_t count, int64_t stride) {
  for (int64_t period = 1; period <= count / 2; ++period) {
    if (ReachOf(places, count, stride, period) == count) return period;
  }
  return 0;
}

absl::StatusOr<Extents> FindUnit(BlackBox& box, const Trace& trace) {
  std::vector<int32_t> first_copies(trace.firsts.back(), -1);
  for (auto place = static_cast<int32_t>(trace.origins.size()) - 1; place >= 0; --place) {
    if (trace.origins[place] >= 0) first_copies[trace.origins[place]] = place;
  }
  Extents unit;
  for (const Axis axis : kBothAxes) {
    unit.*axis = std::lcm(box.source.step.*axis,
                          PeriodOfCopies(box.source.encoding, trace, first_copies, axis));
    if (unit.*axis == 0) continue;
    TFMT_ASSIGN_OR_RETURN(unit.*axis, UnpaddedExtent(box, trace.packed.count(), axis, unit.*axis));
  }
  return unit;
}

}  // namespace tfmt::learning
