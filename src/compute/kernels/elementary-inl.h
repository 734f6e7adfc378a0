// Elementary functions of f32 lanes, over the whole range: subnormals, infinities and NaN too.
// docs/compute.md gives their measured errors.

// Included once per target.
#if defined(TFMT_COMPUTE_KERNELS_ELEMENTARY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TFMT_COMPUTE_KERNELS_ELEMENTARY_INL_H_
#undef TFMT_COMPUTE_KERNELS_ELEMENTARY_INL_H_
#else
#define TFMT_COMPUTE_KERNELS_ELEMENTARY_INL_H_
#endif

#include <cmath>

#include "compute/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {

// ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
inline constexpr float kLn2High = 0x1.62ep-1F;
inline constexpr float kLn2Low = 0.6931471805599453 - kLn2High;

// Not fused, so that every target gives the same bits.
HWY_INLINE Floats TimesPlus(Floats a, Floats b, Floats c) { return a * b + c; }
HWY_INLINE Floats MinusTimes(Floats a, Floats b, Floats c) { return c - a * b; }

// first + x * (second + x * ...)
template <typename... Rest>
HWY_INLINE Floats Polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(first);
  } else {
    return TimesPlus(Polynomial(x, rest...), x, Splat(first));
  }
}

HWY_INLINE Floats PowerOfTwo(Ints n) { return FromBits(hn::ShiftLeft<23>(n + Splat(127))); }
HWY_INLINE Floats KeepNan(Floats x, Floats result) {
  return hn::IfThenElse(hn::Eq(x, x), result, x);
}

// e^(x + tail) is 2^n * (1 + the result), for |x| up to about 150 and a small tail.
HWY_INLINE Floats ReducedExp(Floats x, Floats tail, Ints& n) {
  const Floats shifter = Splat(0x1.8p23F);
  const Floats shifted = TimesPlus(x + tail, Splat(1.44269504F), shifter);
  n = BitsOf(shifted) - BitsOf(shifter);
  const Floats whole = shifted - shifter;
  const Floats r = MinusTimes(whole, Splat(kLn2High), x) + MinusTimes(whole, Splat(kLn2Low), tail);
  // Taylor's series, for |r| <= ln 2 / 2.
  return TimesPlus(r * r,
                   Polynomial(r, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040), r);
}

// In two halves, so that results near the ends of the range overflow or fade as they should.
HWY_INLINE Floats TimesPowerOfTwo(Floats x, Ints n) {
  const Ints half = hn::ShiftRight<1>(n);
  return x * PowerOfTwo(half) * PowerOfTwo(n - half);
}

HWY_INLINE Floats ExpLanes(Floats x) {
  Ints n;
  const Floats rest = ReducedExp(hn::Min(hn::Max(x, Splat(-105.F)), Splat(89.F)), Splat(0.F), n);
  return KeepNan(x, TimesPowerOfTwo(rest + Splat(1.F), n));
}

HWY_INLINE Floats LogLanes(Floats x) {
  // x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const auto subnormal = hn::Lt(x, Splat(0x1p-126F));
  const Ints bits = BitsOf(hn::IfThenElse(subnormal, hn::Abs(x) * Splat(0x1p24F), hn::Abs(x)));
  const Ints power = hn::ShiftRight<23>(bits - BitsOf(Splat(0.70710678F)));
  const Floats f = FromBits(bits - hn::ShiftLeft<23>(power)) - Splat(1.F);
  const Floats n = hn::ConvertTo(FloatTag(), power) - hn::IfThenElseZero(subnormal, Splat(24.F));
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const Floats s = f / (f + Splat(2.F));
  const Floats series = s * s * Polynomial(s * s, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
  const Floats small = MinusTimes(s, f - series, n * Splat(kLn2Low)) + f;
  Floats result = TimesPlus(n, Splat(kLn2High), small);
  result = hn::IfThenElse(hn::Lt(x, Splat(INFINITY)), result, x);
  result = hn::IfThenElse(hn::Lt(x, Splat(0.F)), Splat(NAN), result);
  return hn::IfThenElse(hn::Eq(x, Splat(0.F)), Splat(-INFINITY), result);
}

HWY_INLINE Floats SigmoidLanes(Floats x) {
  const Floats e = ExpLanes(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(hn::Lt(x, Splat(0.F)), e, Splat(1.F)) / (e + Splat(1.F));
}

HWY_INLINE Floats TanhLanes(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), Splat(10.F));
  Ints n;
  const Floats rest = ReducedExp(size + size, Splat(0.F), n);
  const Floats less_one = TimesPlus(rest, PowerOfTwo(n), PowerOfTwo(n) - Splat(1.F));
  return KeepNan(x, hn::CopySignToAbs(less_one / (less_one + Splat(2.F)), x));
}

HWY_INLINE Floats GeluLanes(Floats x) {
  // The normal tail beyond a is e^(-a^2 / 2) * t * P(t - 1/2), with t = 1 / (1 + a / 4). P is a
  // least-squares fit of the relative error, at Chebyshev points of t, for a from 0 to 15.
  const Floats a = hn::Min(hn::Abs(x), Splat(15.F));
  const Floats t = Splat(4.F) / (a + Splat(4.F));
  const Floats factor = t * Polynomial(t - Splat(0.5F), 0.188821284F, 0.303948287F, 0.387136976F,
                                       0.373047596F, 0.241611068F, 0.0601870888F, -0.0561147872F,
                                       -0.0501913808F, 0.0109072113F, 0.0174865926F);
  // The square of a's upper 12 bits is exact.
  const Floats high = FromBits(hn::And(BitsOf(a), Splat(~0xFFF)));
  Ints n;
  const Floats rest =
      ReducedExp(high * high * Splat(-0.5F), (a - high) * (a + high) * Splat(-0.5F), n);
  const Floats tail = TimesPowerOfTwo(TimesPlus(rest, factor, factor) * a, n);
  return hn::CopySign(hn::IfThenElse(hn::Lt(x, Splat(0.F)), tail, x - tail), x);
}

}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TFMT_COMPUTE_KERNELS_ELEMENTARY_INL_H_
