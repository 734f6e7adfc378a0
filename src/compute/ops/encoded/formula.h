// From the cells of an encoding's fields to its values.

#ifndef TFMT_COMPUTE_OPS_ENCODED_FORMULA_H_
#define TFMT_COMPUTE_OPS_ENCODED_FORMULA_H_

#include <optional>

#include "compute/kernels/affine.h"
#include "compute/ops/encoded/cells.h"

namespace tfmt {

using Nodes = absl::Span<const Encoding::Node>;

// The values of an expression of `fields`, in the finest cells of those that it reads.
Cells EvaluateNodes(const Encoding& encoding, Nodes nodes, const FieldCells& fields, Arena& arena);

struct AffineTerms {
  Cells zero;
  Cells scale;
  Cells offset;
};

// A term that the formula lacks is the constant that changes no value.
Cells EvaluateTerm(const Encoding& encoding, int term, const FieldCells& fields, Arena& arena);
AffineTerms EvaluateTerms(const Encoding& encoding, const FieldCells& fields, Arena& arena);

// If the encoding has groups, this gives each column the terms of its group. The cells then span
// whole rows. Refuses the number of a group that does not exist.
absl::StatusOr<AffineTerms> GatherGroups(const Encoding& encoding, const FieldCells& fields,
                                         AffineTerms terms, Arena& arena);
// The cells of its field of groups, if the groups are runs of neighbours.
Cells GroupsInOrder(const Encoding& encoding, int64_t columns, Arena& arena);

// The terms for the kernels, over a rectangle of `size`.
AffineGroups LineUp(const AffineTerms& terms, Extents size, Arena& arena);

// Where values go. A row has `pitch` bytes.
struct ValueArray {
  uint8_t* first;
  int64_t pitch;
  DType dtype;  // f32, f16 or bf16.
  bool stream = false;
};

// Writes the values of `part`, given the fields of the `region` around it.
absl::Status DecodeCells(const Encoding& encoding, const FieldCells& fields, const Rect& region,
                         const Rect& part, const ValueArray& out, Prefetcher prefetcher,
                         Arena& arena);
// All values of a rectangle of `size`, as f32.
absl::StatusOr<Cells> DecodeCells(const Encoding& encoding, const FieldCells& fields, Extents size,
                                  Arena& arena);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_OPS_ENCODED_FORMULA_H_
