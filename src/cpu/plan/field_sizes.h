// Fitting tiles and panels to the blocks of the operands that have fields.
#ifndef TFMT_CPU_PLAN_FIELD_SIZES_H_
#define TFMT_CPU_PLAN_FIELD_SIZES_H_

#include "cpu/plan/tile_size.h"

namespace tfmt {

// Returns sizes near to `sizes` that are made of each FieldGrid's unit. If the destination has
// fields, a tile is one panel.
TileSizes FitToFields(const Space& space, TileSizes sizes);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_FIELD_SIZES_H_
