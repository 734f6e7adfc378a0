// Elementary functions of f32 lanes, over the whole range: subnormals, infinities and NaN too.
// docs/compute.md bounds their errors. No product is fused with a sum, so that every target
// gives the same bits.

// Included once per target.
#if defined(TFMT_CPU_KERNELS_ELEMENTARY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TFMT_CPU_KERNELS_ELEMENTARY_INL_H_
#undef TFMT_CPU_KERNELS_ELEMENTARY_INL_H_
#else
#define TFMT_CPU_KERNELS_ELEMENTARY_INL_H_
#endif

#include <array>
#include <cmath>

#include "cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {

// Each function is a long sequence of steps that wait for one another. Doing each step for several
// vectors before the next one keeps the processor busy.
inline constexpr int kBundleVectors = 4;

template <class V>
struct Bundle {
  // Highway's NEON vectors can only be made by a function that is compiled for that target.
  HWY_INLINE Bundle() {}
  V v[kBundleVectors];
};
using Reals = Bundle<Floats>;

template <class F, class... V>
HWY_INLINE auto Each(const F& f, const Bundle<V>&... x) {
  Bundle<decltype(f(x.v[0]...))> result;
  TFMT_UNROLL for (int k = 0; k < kBundleVectors; ++k) result.v[k] = f(x.v[k]...);
  return result;
}

// TFMT_EACH(a, a * a) squares each vector of the bundle a.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names to declare.
#define TFMT_EACH(a, formula) Each([&](auto a) TFMT_INLINE_LAMBDA { return formula; }, a)
#define TFMT_EACH2(a, b, formula) \
  Each([&](auto a, auto b) TFMT_INLINE_LAMBDA { return formula; }, a, b)
// NOLINTEND(bugprone-macro-parentheses)

HWY_INLINE Reals operator+(const Reals& a, const Reals& b) { return TFMT_EACH2(a, b, a + b); }
HWY_INLINE Reals operator-(const Reals& a, const Reals& b) { return TFMT_EACH2(a, b, a - b); }
HWY_INLINE Reals operator*(const Reals& a, const Reals& b) { return TFMT_EACH2(a, b, a * b); }
HWY_INLINE Reals operator/(const Reals& a, const Reals& b) { return TFMT_EACH2(a, b, a / b); }
HWY_INLINE Reals operator+(const Reals& a, float b) { return TFMT_EACH(a, a + Splat(b)); }
HWY_INLINE Reals operator*(const Reals& a, float b) { return TFMT_EACH(a, a * Splat(b)); }

// ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
inline constexpr float kLn2High = 0x1.62ep-1F;
inline constexpr float kLn2Low = 0.6931471805599453 - kLn2High;

// A sum with this number is rounded to a whole one, which is then in the low bits.
inline constexpr float kShifter = 0x1.8p23F;

// first + x * (second + x * ...)
template <typename... Rest>
HWY_INLINE Reals Polynomial(const Reals& x, float first, float second, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return x * second + first;
  } else {
    return Polynomial(x, second, rest...) * x + first;
  }
}

// e^r - 1 by Taylor's series, for |r| <= ln 2 / 2.
HWY_INLINE Reals SmallExp(const Reals& r) {
  return Polynomial(r, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040) * (r * r) + r;
}

// e^x is 2^n * (1 + the result), for |x| up to about 150. `shifted` becomes n + kShifter.
HWY_INLINE Reals ReducedExp(const Reals& x, Reals& shifted) {
  shifted = x * 1.44269504F + kShifter;
  const Reals n = shifted + -kShifter;
  return SmallExp(x - n * kLn2High - n * kLn2Low);
}

HWY_INLINE Floats PowerOfTwo(Ints n) { return FromBits(hn::ShiftLeft<23>(n + Splat(127))); }

// In two halves, so that results near the ends of the range overflow or fade as they should.
HWY_INLINE Floats TimesPowerOfTwo(Floats x, Floats shifted) {
  const Ints n = BitsOf(shifted) - BitsOf(Splat(kShifter));
  const Ints half = hn::ShiftRight<1>(n);
  return x * PowerOfTwo(half) * PowerOfTwo(n - half);
}

// Whether no lane is NaN or larger in size than `limit`.
HWY_INLINE bool AllWithin(const Reals& x, float limit) {
  Ints largest = BitsOf(hn::Abs(x.v[0]));
  TFMT_UNROLL for (int k = 1; k < kBundleVectors; ++k) largest =
      hn::Max(largest, BitsOf(hn::Abs(x.v[k])));
  return hn::AllFalse(IntTag(), hn::Gt(largest, BitsOf(Splat(limit))));
}

HWY_INLINE Reals ExpLanes(const Reals& x) {
  Reals shifted;
  // Here the result is a normal number, so n can be added to its exponent.
  if (HWY_LIKELY(AllWithin(x, 86.F))) {
    const Reals e = ReducedExp(x, shifted) + 1.F;
    return TFMT_EACH2(e, shifted, FromBits(BitsOf(e) + hn::ShiftLeft<23>(BitsOf(shifted))));
  }
  const Reals e =
      ReducedExp(TFMT_EACH(x, Lesser(Greater(x, Splat(-105.F)), Splat(89.F))), shifted) + 1.F;
  const Reals scaled = TFMT_EACH2(e, shifted, TimesPowerOfTwo(e, shifted));
  return TFMT_EACH2(x, scaled, KeepNan(x, scaled));
}

HWY_INLINE Reals LogLanes(const Reals& x) {
  // x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
  Reals f;
  Reals n;
  TFMT_UNROLL for (int k = 0; k < kBundleVectors; ++k) {
    const auto subnormal = hn::Lt(x.v[k], Splat(0x1p-126F));
    const Floats size = hn::Abs(x.v[k]);
    const Ints bits = BitsOf(hn::IfThenElse(subnormal, size * Splat(0x1p24F), size));
    const Ints power = hn::ShiftRight<23>(bits - BitsOf(Splat(0.70710678F)));
    f.v[k] = FromBits(bits - hn::ShiftLeft<23>(power)) - Splat(1.F);
    n.v[k] = hn::ConvertTo(FloatTag(), power) - hn::IfThenElseZero(subnormal, Splat(24.F));
  }
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const Reals s = f / (f + 2.F);
  const Reals series = s * s * Polynomial(s * s, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
  Reals y = n * kLn2High + (n * kLn2Low - s * (f - series) + f);
  y = TFMT_EACH2(x, y, hn::IfThenElse(hn::Lt(x, Splat(INFINITY)), y, x));
  y = TFMT_EACH2(x, y, hn::IfThenElse(hn::Lt(x, Splat(0.F)), Splat(NAN), y));
  return TFMT_EACH2(x, y, hn::IfThenElse(hn::Eq(x, Splat(0.F)), Splat(-INFINITY), y));
}

HWY_INLINE Reals SigmoidLanes(const Reals& x) {
  const Reals e = ExpLanes(TFMT_EACH(x, hn::Or(x, Splat(-0.F))));
  return TFMT_EACH2(x, e, hn::IfThenElse(hn::Lt(x, Splat(0.F)), e, Splat(1.F))) / (e + 1.F);
}

HWY_INLINE Reals TanhLanes(const Reals& x) {
  // A NaN passes through the minimum, and then through everything else.
  const Reals size = TFMT_EACH(x, Lesser(Splat(10.F), hn::Abs(x)));
  Reals shifted;
  const Reals rest = ReducedExp(size + size, shifted);
  const Reals power = TFMT_EACH(shifted, PowerOfTwo(BitsOf(shifted)));
  const Reals less_one = rest * power + (power + -1.F);
  const Reals y = less_one / (less_one + 2.F);
  return TFMT_EACH2(y, x, hn::CopySignToAbs(y, x));
}

HWY_INLINE Reals GeluLanes(const Reals& x) {
  // The normal tail beyond a is e^(-a^2 / 2) * t * P(t - 1/2), with t = 1 / (1 + a / 4). P is a
  // least-squares fit of the relative error, at Chebyshev points of t, for a from 0 to 15.
  const Reals a = TFMT_EACH(x, Lesser(hn::Abs(x), Splat(15.F)));
  const Reals t = TFMT_EACH(a, Splat(4.F) / (a + Splat(4.F)));
  const Reals factor = t * Polynomial(t + -0.5F, 0.188821284F, 0.303948287F, 0.387136976F,
                                      0.373047596F, 0.241611068F, 0.0601870888F, -0.0561147872F,
                                      -0.0501913808F, 0.0109072113F, 0.0174865926F);
  // The square of a's upper 12 bits is exact, so -a^2 / 2 is the sum of these two.
  const Reals high = TFMT_EACH(a, FromBits(hn::And(BitsOf(a), Splat(~0xFFF))));
  const Reals most = high * high * -0.5F;
  const Reals rest = (a - high) * (a + high) * -0.5F;
  const Reals shifted = (most + rest) * 1.44269504F + kShifter;
  const Reals n = shifted + -kShifter;
  Reals tail = (SmallExp(most - n * kLn2High + (rest - n * kLn2Low)) * factor + factor) * a;
  tail = TFMT_EACH2(tail, shifted, TimesPowerOfTwo(tail, shifted));
  return TFMT_EACH2(x, tail,
                    hn::CopySign(hn::IfThenElse(hn::Lt(x, Splat(0.F)), tail, x - tail), x));
}

}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TFMT_CPU_KERNELS_ELEMENTARY_INL_H_
