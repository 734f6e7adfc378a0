// Cutting a pass into tiles, and a tile into the lanes of work-items. kernel_writer.h has an
// example.

#ifndef TFMT_OPENCL_TILE_PLAN_H_
#define TFMT_OPENCL_TILE_PLAN_H_

#include <optional>
#include <vector>

#include "opencl/kernel_operand.h"

namespace tfmt::opencl {

// What suits a kind of device.
struct DeviceTuning {
  static DeviceTuning For(cl_device_id device);

  int64_t items;         // In a work-group.
  int64_t vector_bytes;  // What an item loads or stores at once.
  int64_t tile;          // The elements in a tile.
  int64_t stretch;       // A tile has this many 32-bit words of each operand in a row.
  // An input goes through local memory unless its first this many elements are the destination's.
  int64_t coalesced;
  int64_t local_bytes;
};

// `size` steps of `place` indices along `axis`.
struct TileLoop {
  int axis;
  int64_t place;
  int64_t size;
};
using TileLoops = std::vector<TileLoop>;  // Inner to outer.

int64_t StepsOf(const TileLoops& loops);

// The elements of a tile in the order of one operand's memory.
struct TileWalk {
  TileLoops lanes;  // Within one work-item.
  TileLoops items;
};

// An input that is read in its own order, into an array in local memory.
struct LocalCopy {
  TileWalk walk;
  IndexMap array;  // From a position in the tile.
  int64_t array_size;
};

struct KernelPlan {
  Dims tile;
  TileLoops tiles;  // One step for each work-group.
  TileWalk walk;
  std::vector<std::optional<LocalCopy>> stagings;  // One for each operand.
  int64_t items;
};

// The first operand is the destination. If it is an image, it has a PixelAxis, and each item gets
// whole pixels. An item has at most `most_lanes`, which is a power of two and 4 or more.
KernelPlan PlanTiles(const std::vector<KernelOperand>& operands, DimSpan extents,
                     const DeviceTuning& tuning, int64_t most_lanes);

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_TILE_PLAN_H_
