// Moving bits straight from the tiles of one encoding to those of another.
//
// If every field is only copied, its bits need not pass through arrays of cells. So q4_0 becomes
// q4_0_8x8 by one BitMover, which reads a tile from each of 8 rows and writes one tile.

#ifndef TFMT_COMPUTE_OPS_ENCODED_REPACK_H_
#define TFMT_COMPUTE_OPS_ENCODED_REPACK_H_

#include "compute/ops/encoded/recoder.h"
#include "compute/ops/encoded/tiles.h"

namespace tfmt {

// Many threads may run one.
class Repack {
 public:
  // Null unless the recoder only copies, between fields that have the same cells.
  static std::shared_ptr<const Repack> For(const Recoder& recoder, const Tiles& from,
                                           const Tiles& to);

  Repack(const Encoding& from, const Encoding& to, const std::vector<int>& origins);

  // Whether the rectangles are whole tiles of both.
  bool Takes(const Rect& from, const Rect& to) const;
  absl::Status Run(const Tiles& from, const Rect& from_rect, const Tiles& to,
                   const Rect& to_rect) const;

 private:
  Extents unit_;
  BitMover mover_;  // A record is one unit. Each row of tiles in a unit is an array.
};

}  // namespace tfmt

#endif  // TFMT_COMPUTE_OPS_ENCODED_REPACK_H_
