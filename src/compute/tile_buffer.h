// A tile's elements in a small buffer, and the loop nests that fill it.

#ifndef TFMT_COMPUTE_TILE_BUFFER_H_
#define TFMT_COMPUTE_TILE_BUFFER_H_

#include <optional>
#include <vector>

#include "compute/nest.h"
#include "compute/tiling.h"
#include "compute/transfer.h"

namespace tfmt {

// A tile in one operand's order, with the destination's padding and no gaps.
struct TileBuffer {
  int64_t elements = 1;
  bool has_padding = false;
  absl::InlinedVector<AxisMap, 6> maps;  // Per axis; 0 at the start of the tile.
  Nest to_destination;                   // In buffer order, and not simplified.
};

// In the order of operand `pivot`. Loops along which that does not move, as in a reduction, go
// outermost. Nothing if an input's blocks cut the tile unevenly.
std::optional<TileBuffer> ArrangeBuffer(const Space& space, const Box& box, int pivot);

// Simplified nests that take the values of input `operand` in `box` to `buffer`, or if that is null
// to the destination. Offsets count elements from the tile's first.
std::vector<Nest> GatherNests(const Space& space, const Box& box, int operand,
                              const TileBuffer* buffer);

// The moves of `nests` from an input of `bits` into a buffer.
Transfer GatherTransfer(const std::vector<Nest>& nests, int64_t bits);

// Bytes per element in a buffer.
constexpr int64_t BufferBytes(int64_t bits) { return bits < 8 ? 1 : bits / 8; }

// The first and last byte of each stretch that `nests` read, in ascending order. Gaps of less than
// a cache line do not end a stretch.
using Stretches = std::vector<std::pair<int64_t, int64_t>>;
Stretches StretchesRead(const std::vector<Nest>& nests, int64_t bits);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_TILE_BUFFER_H_
