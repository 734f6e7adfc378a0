// What each operation computes on a device.

#ifndef TFMT_OPENCL_FORMULAS_H_
#define TFMT_OPENCL_FORMULAS_H_

#include <string_view>

#include "cpu/kernels/op.h"

namespace tfmt::opencl {

// $a, $b and $c are the arguments, and $T is their type. $U is an unsigned type at least as wide,
// whose arithmetic wraps around.
struct Formula {
  Op op;
  std::string_view of_floats;
  std::string_view of_integers;
};

// An expression casts integers to floats before such an operation. A kernel that has this in it
// does not build.
inline constexpr std::string_view kFloatsOnly = "this_operation_takes_only_floats";

inline constexpr Formula kFormulas[] = {
    {Op::kCopy, "$a", "$a"},
    {Op::kAdd, "$a + $b", "($U)$a + ($U)$b"},
    {Op::kSubtract, "$a - $b", "($U)$a - ($U)$b"},
    {Op::kMultiply, "$a * $b", "($U)$a * ($U)$b"},
    {Op::kDivide, "$a / $b", kFloatsOnly},
    {Op::kPow, "pow($a, $b)", "$b >= 0 || abs($a) == 1 ? integer_power($a, $b) : 0"},
    {Op::kMinimum, "$a < $b || isnan($a) ? $a : $b", "min($a, $b)"},
    {Op::kMaximum, "$a > $b || isnan($a) ? $a : $b", "max($a, $b)"},
    {Op::kEqual, "$a == $b", "$a == $b"},
    {Op::kNotEqual, "$a != $b", "$a != $b"},
    {Op::kLess, "$a < $b", "$a < $b"},
    {Op::kLessEqual, "$a <= $b", "$a <= $b"},
    {Op::kGreater, "$a > $b", "$a > $b"},
    {Op::kGreaterEqual, "$a >= $b", "$a >= $b"},
    {Op::kWhere, "$a ? $b : $c", "$a ? $b : $c"},
    {Op::kNegate, "-$a", "-($U)$a"},
    {Op::kAbs, "fabs($a)", "$a < 0 ? -($U)$a : ($U)$a"},
    {Op::kRound, "rint($a)", "$a"},
    {Op::kSqrt, "sqrt($a)", kFloatsOnly},
    {Op::kExp, "exp($a)", kFloatsOnly},
    {Op::kLog, "log($a)", kFloatsOnly},
    {Op::kSigmoid, "($a < 0 ? exp($a) : 1) / (1 + exp(-fabs($a)))", kFloatsOnly},
    {Op::kTanh, "tanh($a)", kFloatsOnly},
    {Op::kGelu, "$a < -40 ? 0 : $a / 2 * erfc(-$a * sqrt(($T)0.5f))", kFloatsOnly},
};

constexpr bool EveryOperationHasItsFormula() {
  int number = 0;
  for (const Formula& formula : kFormulas) {
    if (formula.op != static_cast<Op>(number++)) return false;
    if (formula.of_floats.empty() || formula.of_integers.empty()) return false;
  }
  return number == static_cast<int>(Op::kCount);
}
static_assert(EveryOperationHasItsFormula(),
              "every operation needs a device formula in kFormulas, in the order of enum Op");

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_FORMULAS_H_
