// Writing a rectangle of an encoded tensor, without changing any value outside it.
#ifndef TFMT_CPU_FIELDS_PATCH_H_
#define TFMT_CPU_FIELDS_PATCH_H_

#include "cpu/fields/band.h"

namespace tfmt {

// Which of the numbers that it shares with values outside it a rectangle may set.
struct Sharing {
  Coverage view;  // Of the whole write.
  // A new tensor is being filled in rising order. So the first rectangle that has a number sets it,
  // and the later ones must agree.
  bool filling = false;
  // All rectangles that share a number are known to agree, so any of them may set it.
  bool agreed = false;
};

class Patch {
 public:
  // `row_step` is that of Band.
  Patch(const Planes& planes, const Rect& rect, int64_t row_step, const Sharing& sharing,
        Arena& arena);

  Band& band() { return band_; }
  // The part of the rectangle that lies in `panel`. At the tensor's edges it takes in the padding.
  Rect PartOf(const Rect& panel) const { return Intersection(panel, padded_); }

  // Takes `fields` from the numbers of PartOf(panel), in cells of any size, to the whole cells of
  // `panel`. Fails with kFailedPrecondition if values that share a number in the tensor would need
  // different ones.
  absl::Status Merge(const Rect& panel, FieldCells& fields, Arena& arena);
  // Writes merged fields. Those left out keep their numbers, and derived ones are computed.
  // `stored` is a field that the storer has written, or -1.
  void Store(const Rect& panel, FieldCells fields, int stored, Arena& arena);

 private:
  struct Meeting;

  // How row or column `i` of the part's cells, which have `size`, meets the field's cells.
  Meeting Meet(const Encoding::Field& field, const Rect& panel, int64_t Extents::*axis,
               int64_t size, int64_t i) const;
  // Sets the derived fields of a panel, given the others that are being written.
  void SetDerived(const Rect& panel, Extents real, FieldCells& fields, Arena& arena);
  absl::StatusOr<Cells> MergeField(int field, const Rect& panel, const Cells& numbers,
                                   Arena& arena);

  const Planes& planes_;
  const Sharing& sharing_;
  Rect padded_;
  Band band_;
};

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_PATCH_H_
