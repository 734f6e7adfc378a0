// Views and collapse, as edits of an index map. Arguments are already checked.

#ifndef TFMT_LAYOUT_MAP_EDIT_H_
#define TFMT_LAYOUT_MAP_EDIT_H_

#include <optional>

#include "tfmt/index_map.h"

namespace tfmt {

struct IndexRange {
  int64_t first;
  int64_t count;
  int64_t step;
};

// The indices of Python's [start:stop:step] along an axis of `extent`. The step is not 0.
IndexRange ResolveSlice(int64_t extent, std::optional<int64_t> start, std::optional<int64_t> stop,
                        int64_t step);

// Keeps `count` indices of `axis`: start, start + step, ...
void SliceAxis(IndexMap& map, int axis, int64_t start, int64_t count, int64_t step);

// Fixes `axis` at `index` and removes it.
void RemoveAxis(IndexMap& map, int axis, int64_t index);

// Adds an axis before `axis` whose indices all share one address.
void InsertAxis(IndexMap& map, int axis, int64_t extent);

// Axis i of the result is axis order[i] of `map`.
IndexMap PermuteAxes(const IndexMap& map, absl::Span<const int> order);

// `map` repeated to `shape` by NumPy's rules, or nothing if it cannot be.
std::optional<IndexMap> BroadcastMap(const IndexMap& map, DimSpan shape);

// The same elements in the same logical order under `shape`, or nothing if digits can't say that.
std::optional<IndexMap> ReshapeMap(const IndexMap& map, DimSpan shape);

// Gives `axis` the fewest digits that reach the same addresses; its padding is forgotten.
void SimplifyAxis(IndexMap& map, int axis);

// Within the axes [begin, end), drops unit axes and merges neighbours that step as one, leaving at
// least one axis. Blocked and padded axes stay. Returns the new end.
int CollapseAxes(IndexMap& map, int begin, int end);

}  // namespace tfmt

#endif  // TFMT_LAYOUT_MAP_EDIT_H_
