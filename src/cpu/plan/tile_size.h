// Choosing how much of each axis one tile takes, and one panel of a tile.

#ifndef TFMT_CPU_PLAN_TILE_SIZE_H_
#define TFMT_CPU_PLAN_TILE_SIZE_H_

#include "cpu/plan/panel_plan.h"

namespace tfmt {

struct TileSizes {
  Dims panel;
  Dims tile;
};

// Extents in which every operand has long contiguous runs. A tile is made of whole panels. Any
// choice gives right results; extents that nest with the operands' blocks give few, regular tiles.
// Each element of a panel also takes `scratch_bytes`.
TileSizes ChooseTileSizes(const Space& space, const PassPolicy& policy, int64_t scratch_bytes);

// Whether some of the destination's runs start inside a cache line, even if its buffer does not.
bool HasSkewedRows(const Space& space);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_TILE_SIZE_H_
