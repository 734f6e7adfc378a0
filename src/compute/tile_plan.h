// How one kind of tile is worked.

#ifndef TFMT_COMPUTE_TILE_PLAN_H_
#define TFMT_COMPUTE_TILE_PLAN_H_

#include <optional>
#include <string>
#include <vector>

#include "compute/fold.h"
#include "compute/program.h"
#include "compute/tiling.h"
#include "compute/transfer.h"

namespace tfmt {

struct TilePolicy {
  bool stream = false;     // Write past the cache.
  bool prefetch = false;   // Fetch the next tile's lines.
  bool may_alias = false;  // An input lies as the destination does, so it might be the destination.
  bool any_order = false;  // Try computing in each input's order too.
  std::optional<Fold> fold = {};  // Combine results with the destination, not replace it.
};

// Inputs are moved into buffers of one order, the program runs on those, and its result is moved
// out. An operand that already has long rows in that order skips its buffer, and a tile with
// nothing to compute may go straight from source to destination.
struct TilePlan {
  struct Operand {
    bool buffered = true;
    Transfer transfer;           // Into the buffer, or for the destination out of it.
    std::vector<int64_t> lines;  // The byte offsets to prefetch.
  };

  std::string ToString() const;

  bool straight = false;  // The destination's transfer reads the input itself.
  bool has_padding = false;

  int64_t elements = 0;
  int64_t row_length = 0;
  int64_t work = 0;  // The bytes that all its moves and steps report to a prefetcher.
  std::vector<Operand> operands;
  // The program's calls: for each, its count, and then per operand a byte offset, in its buffer if
  // it has one. Every count is a multiple of kStepGrain.
  std::vector<int64_t> calls;

  // Where the streamed runs start and end. A line that is cut there is written through the cache.
  std::vector<int64_t> edges;
  std::optional<TileFold> fold;  // In place of the destination's transfer.
  std::vector<uint8_t> mask;     // Clears the padding of a result, if the program would dirty it.
};

TilePlan PlanTile(const Space& space, const Box& box, const Program& program,
                  const TilePolicy& policy);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_TILE_PLAN_H_
