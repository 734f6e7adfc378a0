// Index maps in OpenCL C: which elements a work-item has, and where each operand keeps them.

#ifndef TFMT_INTEROP_OPENCL_INDEX_CODE_H_
#define TFMT_INTEROP_OPENCL_INDEX_CODE_H_

#include <string>
#include <vector>

#include "tfmt/layout.h"

namespace tfmt::opencl {

// Work-items take the slots of the destination in the order of its memory: one each, or the four
// lanes of a pixel where it has those. Its own padding is among them.
class Walk {
 public:
  explicit Walk(const Layout& destination);

  int64_t items() const { return items_; }
  int lanes() const { return lane_axis_ < 0 ? 1 : 4; }
  // Whether the lanes of each item start at a multiple of 4 in the destination.
  bool has_whole_pixels() const { return whole_pixels_; }

  // Statements that set the positions p0, p1, ... of the first lane from `item`.
  std::string Positions() const;
  // Statements that set the indices i0, i1, ... of `lane`, kept within the shape.
  std::string Indices(std::string_view lane) const;
  // Whether `lane` is an element, and no padding.
  std::string IsElement(std::string_view lane) const;
  // The first lane's offset in the destination.
  std::string DestinationOffset() const;

  // Whether the elements among an item's lanes are those lanes of one pixel in `map` too.
  bool SharesPixels(const IndexMap& map) const;

 private:
  struct Loop {
    int axis;
    int64_t size;
    int64_t place;  // The positions that one step covers.
    int64_t stride;
  };

  std::string PositionOf(int axis, std::string_view lane) const;

  const Layout& destination_;
  Dims extents_;
  std::vector<Loop> loops_;  // Inner to outer.
  int lane_axis_ = -1;
  bool whole_pixels_ = false;
  int64_t items_ = 1;
};

// The offset in `map` of the element at the indices i0, i1, ...
std::string OffsetCode(const IndexMap& map);

}  // namespace tfmt::opencl

#endif  // TFMT_INTEROP_OPENCL_INDEX_CODE_H_
