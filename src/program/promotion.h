// NumPy 2's type promotion, extended to the dtypes that NumPy lacks.

#ifndef TFMT_PROGRAM_PROMOTION_H_
#define TFMT_PROGRAM_PROMOTION_H_

#include "tfmt/dtype.h"

namespace tfmt {

DType Promote(DType a, DType b);

// A tensor of `dtype` with a plain number of type bool, s64, u64 or f64.
DType PromoteWithNumber(DType dtype, DType number);

// The result of sqrt or exp: the narrowest NumPy float that holds `dtype`.
DType FloatFor(DType dtype);

// What the kernels compute `dtype` in.
DType ComputeType(DType dtype);

// What a number is rounded to in arithmetic with operands of `dtype`. NumPy rounds one to f16; for
// the floats that it lacks, the number keeps the precision of f32.
DType NumberType(DType dtype);

// The lowest and the highest value of an integer dtype.
struct IntegerRange {
  int64_t lowest;
  uint64_t highest;
};
IntegerRange RangeOf(DType dtype);

// The finite values of any dtype. The ends of the 64-bit integers are rounded.
struct ValueSet {
  int digits;       // Significant bits.
  double smallest;  // Above 0.
  double lowest;
  double highest;
};
ValueSet ValuesIn(DType dtype);

// Whether every value of `from`, infinities, NaN and -0 included, is one of `to`.
bool HoldsAll(DType to, DType from);

}  // namespace tfmt

#endif  // TFMT_PROGRAM_PROMOTION_H_
