// The numbers that a write sets by itself: those of the padding, and those of derived fields.
#ifndef TFMT_CPU_FIELDS_DERIVED_H_
#define TFMT_CPU_FIELDS_DERIVED_H_

#include "cpu/fields/field_plan.h"

namespace tfmt {

// A rectangle of whole tiles, whose first rows and columns are values. All others are padding.
struct PaddedSize {
  Extents all;
  Extents real;
};

// Replaces each of `fields` that has data by a copy with the encoding's padding. For padding that
// is the zero point, all fields that are not derived must have data.
void FillPadding(const FieldPlan& plan, PaddedSize size, FieldCells& fields, Arena& arena);

// The numbers of a derived field, from the `fields` that it reads. They are computed in f64, and a
// sum leaves out the columns of padding. An integer is rounded to the nearest, and wraps around.
Cells Derive(const Encoding& encoding, const Encoding::Field& field, PaddedSize size,
             const FieldCells& fields, Arena& arena);

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_DERIVED_H_
