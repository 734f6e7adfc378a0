// Choosing how much of each axis one tile takes.

#ifndef TFMT_COMPUTE_TILE_SIZE_H_
#define TFMT_COMPUTE_TILE_SIZE_H_

#include "compute/space.h"

namespace tfmt {

struct TileGoal {
  int64_t elements;
  int64_t most_elements;  // For a tile that takes a whole axis by growing past `elements`.
  // Beyond one cache line, the destination's runs should be this many times as long as the inputs'.
  double destination_weight;
};

// The extents of a tile in which every operand has long contiguous runs. Any choice gives right
// results; extents that nest with the operands' blocks give few, regular tiles.
Dims ChooseTileSize(const Space& space, const TileGoal& goal);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_TILE_SIZE_H_
