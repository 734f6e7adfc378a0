// Choosing the numbers of an encoding's fields by the errors that they really give.
//
// Fields round the scales and offsets that a search wants, and may round them coarsely: to 6 bits
// in q4_k, to a power of two in mxfp4, or to a whole zero point in awq. So this tries the numbers
// around those, and corrects the floats among the fields for the codes that result.

#ifndef TFMT_QUANTIZE_POLISH_H_
#define TFMT_QUANTIZE_POLISH_H_

#include "quantize/dial.h"
#include "quantize/search.h"

namespace tfmt {

class Polisher {
 public:
  // It starts from the fields `first`, and never makes an error larger. The fields in `fixed` are
  // shared with other panels, and stay as they are. The levels of `errors` are those of `rule`.
  Polisher(const FormulaRoutine& formula, const Dials& dials, const FitRule& rule,
           GroupErrors& errors, const FieldCells& fixed, const FieldCells& first, Arena& arena);

  const FieldCells& best() const { return best_; }

  // Takes all numbers of `fields` in each block where they are better.
  void TryAll(const FieldCells& fields);
  // Tries the neighbours of the numbers that each group has to itself.
  void TryNeighbours();
  // Fits the floats that multiply the scale and the offset by least squares. False if there are
  // none.
  bool Refit();

 private:
  bool IsFree(const Dial* dial) const;
  // The cells that hold whole cells of both these and the dial's field.
  Extents Enclosing(Extents count, const Dial& dial) const;
  Cells Neighbours(const Dial& dial, const FieldCells& fields, int step) const;
  FieldCells CopyOf(const FieldCells& fields) const;
  const Moments& Measure(const AffineTerms& terms);
  // Takes `tried` in each of `count` cells where its error is the least so far. It must equal the
  // best in the fields that have larger cells.
  void Try(const FieldCells& tried, Extents count);

  const FormulaRoutine& formula_;
  const Dials& dials_;
  const FitRule& rule_;
  GroupErrors& errors_;
  const FieldCells& fixed_;
  Arena& arena_;
  FieldCells best_;
  Cells least_;  // The error of each group with those.
};

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_POLISH_H_
