// Choosing how much of each axis one tile takes, and one panel of a tile.

#ifndef TFMT_COMPUTE_PLAN_TILE_SIZE_H_
#define TFMT_COMPUTE_PLAN_TILE_SIZE_H_

#include "compute/plan/space.h"

namespace tfmt {

struct TileGoal {
  int64_t elements;
  int64_t most_elements;  // For a tile that takes a whole axis by growing past `elements`.
  // Once the destination's runs have `least_run` bytes, they should be this many times as long as
  // the inputs'.
  double destination_weight;
  int64_t least_run;
};

struct TileSizes {
  Dims panel;
  Dims tile;
};

// Extents in which every operand has long contiguous runs. A tile is made of whole panels. Any
// choice gives right results; extents that nest with the operands' blocks give few, regular tiles.
TileSizes ChooseTileSizes(const Space& space, const TileGoal& panel, const TileGoal& tile);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_PLAN_TILE_SIZE_H_
