// The loop in which the items of a work-group go over their tile, and what it does at the edges.

#ifndef TFMT_OPENCL_SWEEP_CODE_H_
#define TFMT_OPENCL_SWEEP_CODE_H_

#include "absl/functional/function_ref.h"
#include "opencl/index_code.h"
#include "opencl/tile_plan.h"

namespace tfmt::opencl {

struct Lane {
  Position in_tile;
  Position in_tensor;
  bool is_element;  // Otherwise it is padding.
};
using Lanes = std::vector<Lane>;

// The position, among `rank` axes, that `loops` reach after `step` steps.
Position PositionAfter(KernelBody& body, const TileLoops& loops, size_t rank, Index step);

struct TileVisitor {
  // Calls `visit` to write the code for the lanes of one item, which are all below `extents`.
  // Items that lie across an edge or in padding get code of their own, from further calls.
  void Write(KernelBody& body, absl::FunctionRef<void(const Lanes&)> visit) const;

  const TileWalk& walk;
  const Position& origin;  // Of the tile.
  DimSpan shape;
  DimSpan extents;  // The shape, with any padding that is to be visited.
};

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_SWEEP_CODE_H_
