// Writing a rectangle of an encoded tensor, without changing any value outside it.

#ifndef TFMT_COMPUTE_OPS_ENCODED_BAND_WRITER_H_
#define TFMT_COMPUTE_OPS_ENCODED_BAND_WRITER_H_

#include "compute/ops/encoded/tiles.h"

namespace tfmt {

// The part of a rectangle that lies in one band.
class BandWriter {
 public:
  struct Options {
    // See ReorderEncoded.
    bool filling = false;
    // Whether fields of the formula may be left out. Carried ones always may.
    bool keeps_fields = false;
  };

  BandWriter(const Tiles& tiles, const Rect& rect, const Rect& area, Options options, Arena& arena);

  absl::Status Begin() const;
  absl::Status End() const { return band_.Store(); }

  // A patch is the part of the rectangle that lies in `region`. At the tensor's edges it takes in
  // the padding.
  Rect PatchOf(const Rect& region) const { return Intersection(region, padded_rect_); }

  // `fields` are those of PatchOf(region), in cells of any size. Those left out keep their numbers,
  // and sums are computed. Fails with kFailedPrecondition if values that share a number in the
  // tensor would need different ones.
  absl::Status Put(const Rect& region, FieldCells fields, Arena& arena) const;

 private:
  // The cells of `field` for all of `region`, with `numbers` in those of its patch.
  absl::StatusOr<Cells> Merge(int field, const Rect& region, const Cells& numbers,
                              Arena& arena) const;
  void ClearPadding(const Encoding::Field& field, const Rect& region, const Cells& cells) const;

  const Tiles& tiles_;
  Rect padded_rect_;
  Rect area_;
  Options options_;
  Band band_;
};

}  // namespace tfmt

#endif  // TFMT_COMPUTE_OPS_ENCODED_BAND_WRITER_H_
