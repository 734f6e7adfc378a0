// Cutting an array of a packer's into tiles.

#ifndef TFMT_LEARN_TILING_H_
#define TFMT_LEARN_TILING_H_

#include "learn/draft.h"

namespace tfmt::learning {

struct TileKind {
  Extents size;
  int64_t bits = 0;
  std::vector<int> fields = {};
};

// A line is a row of the plane's array: a row of tiles, or a column of them if it is by_columns.
struct Tiling {
  // The axis along which the tiles of a line follow each other.
  Axis along() const {
    return order == Encoding::Order::kByColumns ? &Extents::rows : &Extents::columns;
  }
  // The bits of the array, if tiles that a matrix does not fill are padded.
  int64_t BitsFor(Extents shape) const;

  Encoding::Order order = Encoding::Order::kByRows;
  std::vector<TileKind> kinds = {};  // In the order in which a line has them.
  DType dtype = DType::kU8;
};

// For each order, the smallest tiles that suit the periods of the fields in `array`, if any do.
// `growth` is the bits that the array gains with each `unit` along an axis.
std::vector<Tiling> LeastTilings(const Draft& draft, int array, Extents unit, Extents growth);

// The ways in which `array` may be cut, the likeliest first. They suit the periods of its fields,
// and the likelier have its sizes for more shapes. Whether the fields fit is not yet checked.
absl::StatusOr<std::vector<Tiling>> ProposeTilings(BlackBox& box, const Draft& draft, int array,
                                                   Extents unit);

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_TILING_H_
