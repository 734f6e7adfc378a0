// Describing the inside of a tile: the digits of its fields, and its constants.

#ifndef TFMT_LEARN_DIGITS_H_
#define TFMT_LEARN_DIGITS_H_

#include "learn/draft.h"

namespace tfmt::learning {

// Where the tiles of one kind lie in a packer's output. All of it counts bits.
struct TileGrid {
  // The place of a bit of the first tile.
  int64_t PlaceOf(int64_t bit) const {
    return first + bit / element_bits * element_step + bit % element_bits;
  }

  Extents size;  // Of a tile, in values.
  int64_t bits;
  int64_t first;
  Extents steps;  // From a tile to the next.
  // In a transposed array, a tile is cut into elements that lie apart.
  int64_t element_bits = INT32_MAX;
  int64_t element_step = INT32_MAX;
  int64_t first_row = 0;  // The tiles hold the rows from this one on.
};

// The parts with which every tile of `grid` has `field`, if there are any.
std::optional<std::vector<Encoding::Part>> FitParts(const Draft& draft, int field,
                                                    const TileGrid& grid);

// Unnamed derived fields that set each 1 among the constants of the grid's first tile. A tile with
// only zeros gets a field too, so that it is written. `dtype` is that of the array.
std::vector<Field> ConstantFields(const Draft& draft, const TileGrid& grid, DType dtype);

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_DIGITS_H_
