#include "graph/ops/formulas.h"

#include <cmath>
#include <numbers>

namespace tfmt::graph {
namespace {

// `x` in the dtype that the engine computes it in, so that numbers beside it are not rounded.
Expr AtLeastF32(const Expr& x) { return DTypeOf(x) == DType::kF64 ? x : Cast(x, DType::kF32); }

Expr Magnitude(const Expr& x) {
  if (!IsSigned(DTypeOf(x))) return Cast(x, DType::kU64);
  // The lowest s64 cannot be negated.
  const Expr wide = Cast(x, DType::kS64);
  return Where(Less(wide, 0), Cast(-1 - wide, DType::kU64) + 1, Cast(wide, DType::kU64));
}

// The s64 with the bits of the u64 `x`.
Expr AsSigned(const Expr& x) {
  return Where(Greater(x, INT64_MAX), -1 - Cast(UINT64_MAX - x, DType::kS64), Cast(x, DType::kS64));
}

// An f64 quotient has 53 bits. Each round takes a little less than it, and leaves a smaller rest.
Expr UnsignedQuotient(const Expr& a, const Expr& b) {
  const auto part = [&](const Expr& rest) {
    return Cast(Floor(rest / b * (1 - 0x1p-50)), DType::kU64);
  };
  const Expr first = part(a);
  const Expr both = first + part(a - first * b);
  return both + GreaterEqual(a - both * b, b);
}

}  // namespace

Expr Rounded(const Expr& x) {
  // Larger numbers are whole already, and adding this one to a smaller one drops its fraction.
  const double whole = DTypeOf(x) == DType::kF64 ? 0x1p52 : 0x1p23;
  const Expr size = Abs(AtLeastF32(x));
  const Expr nearest = size + whole - whole;
  return Where(Less(size, whole), Where(Less(x, 0), -nearest, nearest), x);
}

Expr Floor(const Expr& x) {
  const Expr nearest = Rounded(x);
  return Where(Greater(nearest, x), nearest - 1, nearest);
}

Expr Truncated(const Expr& x, DType dtype) {
  if (IsFloat(dtype) || dtype == DType::kBool || !IsFloat(DTypeOf(x))) return Cast(x, dtype);
  const Expr size = Floor(Abs(x));
  return Cast(Where(Less(x, 0), -size, size), dtype);
}

Expr Wrapped(const Expr& x, DType dtype) {
  const Expr bits = Where(Less(x, 0), 0 - Magnitude(x), Magnitude(x));
  // Multiplying drops the high bits. What is left is a multiple of `unit`, and so divides exactly.
  const uint64_t unit = uint64_t{1} << (64 - BitWidth(dtype));
  const Expr high = IsSigned(dtype) ? AsSigned(bits * unit) : bits * unit;
  return Cast(unit == 1 ? high : high / static_cast<double>(unit), dtype);
}

Expr Quotient(const Expr& a, const Expr& b) {
  const DType dtype = DTypeOf(a);
  if (BitWidth(dtype) < 64) return Where(Equal(b, 0), false, Truncated(a / b, dtype));
  const Expr size = Where(Equal(b, 0), 0, UnsignedQuotient(Magnitude(a), Magnitude(b)));
  return IsSigned(dtype) ? AsSigned(Where(Equal(Less(a, 0), Less(b, 0)), size, 0 - size)) : size;
}

Expr Erf(const Expr& x) {
  const Expr real = AtLeastF32(x);
  // Near 0 this is Taylor's series, whose terms are (-x^2)^n x / (n! (2n + 1)).
  const Expr square = real * real;
  Expr series = 1.0;
  for (int n = DTypeOf(real) == DType::kF64 ? 10 : 4; n > 0; --n)
    series = 1 - square * series * ((2.0 * n - 1) / (n * (2.0 * n + 1)));
  // Further out, Gelu(t) / t is the normal distribution function.
  const Expr t = Minimum(Abs(real), 10) * -std::numbers::sqrt2;
  const Expr size = 1 - 2 * Gelu(t) / t;
  return Where(Less(Abs(real), 0.25), real * series * (2 * std::numbers::inv_sqrtpi),
               Where(Less(real, 0), -size, size));
}

Expr ExpMinusOne(const Expr& x) {
  const Expr half = Tanh(x * 0.5);
  return 2 * half / (1 - half);
}

Expr LogOnePlus(const Expr& x) {
  // The last factor undoes the rounding of the sum.
  const Expr sum = x + 1;
  return Where(Equal(sum, 1), x, Log(sum) * (x / (sum - 1)));
}

}  // namespace tfmt::graph
