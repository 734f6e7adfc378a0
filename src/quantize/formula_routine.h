// From the cells of an encoding's fields to its terms and values.
#ifndef TFMT_QUANTIZE_FORMULA_ROUTINE_H_
#define TFMT_QUANTIZE_FORMULA_ROUTINE_H_

#include <optional>

#include "cpu/kernels/codes.h"
#include "cpu/plan/bound_routine.h"
#include "program/formula.h"
#include "quantize/cells.h"

namespace tfmt {

// An expression of fields, with the chains that compute it on the current SIMD target.
class TermRoutine {
 public:
  // Without nodes, it is the constant `absent`.
  TermRoutine(const Encoding& encoding, Nodes nodes, float absent = 0);

  // Its values, in the finest cells of the fields that it reads.
  Cells Run(const FieldCells& fields, Arena& arena) const;
  // Its values for each number that `field` can hold. It must read no other field.
  Cells RunOnAll(int field, Arena& arena) const;

  std::optional<float> constant() const { return constant_; }

 private:
  const Encoding* encoding_;
  TermProgram term_;
  Routine routine_;
  BoundRoutine bound_;
  std::optional<float> constant_;
};

struct AffineTerms {
  Cells zero;
  Cells scale;
  Cells offset;
};

// The routines of all terms. One that the formula lacks is the constant that changes no value.
class FormulaRoutine {
 public:
  explicit FormulaRoutine(const Encoding& encoding);

  const TermRoutine& operator[](int term) const { return terms_[term]; }
  AffineTerms Terms(const FieldCells& fields, Arena& arena) const;

  // If the encoding has groups, this gives each column of `groups` the terms of its group. `terms`
  // span whole rows of `columns`.
  AffineTerms Gather(AffineTerms terms, const Cells& groups, int64_t columns, Arena& arena) const;
  // The terms with which each value is computed, in a rectangle of whole rows if there are groups.
  AffineTerms TermsOfValues(const FieldCells& fields, Arena& arena) const;
  // All values of a rectangle of `size`, under the same condition.
  Cells Values(const FieldCells& fields, Extents size, Arena& arena) const;

 private:
  const Encoding& encoding_;
  std::array<TermRoutine, kTermCount> terms_;
};

// The cells of the field of groups for `count` columns from `first`, if the groups are runs of
// neighbours.
Cells GroupsInOrder(const Encoding& encoding, int64_t first, int64_t count, Arena& arena);

// The size of the groups in which the kernels of codes.h take the terms of a rectangle of `size`.
int64_t KernelGroupSize(const AffineTerms& terms, Extents size);

// The terms in those groups. With `only_scales`, the zero
// and the offset are constants, which the kernel need not find for each group.
GroupTerms LineUp(const AffineTerms& terms, Extents size, Arena& arena, bool only_scales = false);

// scale * (x - zero) + offset. `x` needs slack unless its size is a multiple of kCodeStep.
Cells Affine(const Cells& x, const AffineTerms& terms, Arena& arena);

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_FORMULA_ROUTINE_H_
