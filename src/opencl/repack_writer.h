// The kernel that copies the fields of one encoding into the tiles of another.
//
// Work-items make neighbouring bytes of the destination, so writes are coalesced and need no
// atomics. The two encodings repeat together in a unit, such as 8 rows of 32 values for q4_0 and
// q4_0_8x8. A table lists the routes by which bits reach each byte of a unit. Here each byte has
// one route, such as "the 8 bits of byte 3 in the block of row 5, with bits 3 and 7 inverted".

#ifndef TFMT_OPENCL_REPACK_WRITER_H_
#define TFMT_OPENCL_REPACK_WRITER_H_

#include "encoding/placement.h"
#include "encoding/terms.h"
#include "opencl/kernel_body.h"
#include "opencl/tile_plan.h"

namespace tfmt::opencl {

// Whether the table is small, its offsets fit in 32 bits, and all units lie and are padded alike.
bool FitsRepackTable(const PlanePlacement& from, const PlanePlacement& to);

// The kernel that writes the destination's tiles of the kind `tile`. Its parameters are the
// destination and the source, which are whole tensors with matrices of one size.
KernelSource WriteRepackKernel(const KernelOperand& source, const KernelOperand& destination,
                               const FieldOrigins& origins, int tile, const DeviceTuning& tuning);

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_REPACK_WRITER_H_
