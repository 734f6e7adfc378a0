// Integers whose bits lie in several fields, as in `code low + 16 * high`. A field has one kind of
// tile, so this is how a description puts the high bits of its codes in an array of their own.

#ifndef TFMT_QUANTIZE_SLICES_H_
#define TFMT_QUANTIZE_SLICES_H_

#include <vector>

#include "quantize/cells.h"

namespace tfmt {

class SlicedEncoding {
 public:
  explicit SlicedEncoding(const Encoding& encoding);

  // The same formula, in which the field of each integer's lowest bits has all of them. Only its
  // formula and the types of its fields mean anything.
  const Encoding& joined() const { return joined_; }

  // From the numbers of the encoding's own fields to those of the joined ones, and back.
  void Join(FieldCells& fields, Arena& arena) const;
  void Cut(FieldCells& fields, Arena& arena) const;

 private:
  // The field `high` has the bits above the first `low_bits` of the joined field `low`.
  struct Joint {
    int low;
    int high;
    int low_bits;
    int high_bits;
  };

  // Joins two fields if `term` has their sum from node `first` on.
  bool JoinAt(Encoding::Term& term, size_t first);

  Encoding joined_;
  std::vector<Joint> joints_;  // In the order in which they were made.
};

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_SLICES_H_
