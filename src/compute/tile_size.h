// Choosing how much of each axis one tile takes.

#ifndef TFMT_COMPUTE_TILE_SIZE_H_
#define TFMT_COMPUTE_TILE_SIZE_H_

#include "compute/space.h"

namespace tfmt {

// The extents of a tile of about `elements`, in which every operand has long contiguous runs. The
// destination's runs count as `destination_weight` times shorter than they are. Any choice gives
// right results; extents that nest with the operands' blocks give few, regular tiles.
Dims ChooseTileSize(const Space& space, int64_t elements, double destination_weight);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_TILE_SIZE_H_
