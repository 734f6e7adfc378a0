// What each operation computes. `Vector` takes f32 lanes. `Scalar` serves the other types that it
// accepts, in a loop that the compiler vectorizes.

// Included once per target.
#if defined(TFMT_CPU_KERNELS_OPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TFMT_CPU_KERNELS_OPS_INL_H_
#undef TFMT_CPU_KERNELS_OPS_INL_H_
#else
#define TFMT_CPU_KERNELS_OPS_INL_H_
#endif

#include <cmath>
#include <concepts>

#include "cpu/kernels/elementary-inl.h"
#include "cpu/kernels/op.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {

// Integers as unsigned numbers of at least int's width, whose overflow is defined.
template <typename T>
HWY_INLINE auto Wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<decltype(+x)>>(x);
  } else {
    return x;
  }
}

// The result has the same bits whether integers are signed or not, so they share a kernel.
struct SignBlind {};
// The order of the arguments matters only for which NaN the result is.
struct Commutative : SignBlind {};

template <Op kOp>
struct Definition;

template <>
struct Definition<Op::kCopy> : SignBlind {
  template <typename T>
  static T Scalar(T x) {
    return x;
  }
};

template <>
struct Definition<Op::kAdd> : Commutative {
  static Floats Vector(Floats a, Floats b) { return a + b; }
  template <typename T>
  static T Scalar(T a, T b) {
    return Wrapping(a) + Wrapping(b);
  }
};

template <>
struct Definition<Op::kSubtract> : SignBlind {
  static Floats Vector(Floats a, Floats b) { return a - b; }
  template <typename T>
  static T Scalar(T a, T b) {
    return Wrapping(a) - Wrapping(b);
  }
};

template <>
struct Definition<Op::kMultiply> : Commutative {
  static Floats Vector(Floats a, Floats b) { return a * b; }
  template <typename T>
  static T Scalar(T a, T b) {
    return Wrapping(a) * Wrapping(b);
  }
};

template <>
struct Definition<Op::kDivide> {
  static Floats Vector(Floats a, Floats b) { return a / b; }
  static double Scalar(std::same_as<double> auto a, double b) { return a / b; }
};

template <>
struct Definition<Op::kPow> {
  template <std::floating_point T>
  static T Scalar(T base, T exponent) {
    // The C library makes an exception of signalling NaNs here.
    return exponent == 0 || base == 1 ? 1 : std::pow(base, exponent);
  }
  template <std::integral T>
  static T Scalar(T base, T exponent) {
    if (std::cmp_less(exponent, 0) && base != 1 && std::cmp_not_equal(base, -1)) return 0;
    decltype(Wrapping(base)) result = 1;
    auto square = Wrapping(base);
    for (auto bits = Wrapping(exponent); bits != 0; bits >>= 1, square *= square) {
      if ((bits & 1) != 0) result *= square;
    }
    return result;
  }
};

template <>
struct Definition<Op::kMinimum> {
  static Floats Vector(Floats a, Floats b) { return KeepNan(a, Lesser(a, b)); }
  template <typename T>
  static T Scalar(T a, T b) {
    return a < b || a != a ? a : b;
  }
};

template <>
struct Definition<Op::kMaximum> {
  static Floats Vector(Floats a, Floats b) { return KeepNan(a, Greater(a, b)); }
  template <typename T>
  static T Scalar(T a, T b) {
    return a > b || a != a ? a : b;
  }
};

template <>
struct Definition<Op::kEqual> : SignBlind {
  template <typename T>
  static uint8_t Scalar(T a, T b) {
    return a == b;
  }
};

template <>
struct Definition<Op::kNotEqual> : SignBlind {
  template <typename T>
  static uint8_t Scalar(T a, T b) {
    return a != b;
  }
};

template <>
struct Definition<Op::kLess> {
  template <typename T>
  static uint8_t Scalar(T a, T b) {
    return a < b;
  }
};

template <>
struct Definition<Op::kLessEqual> {
  template <typename T>
  static uint8_t Scalar(T a, T b) {
    return a <= b;
  }
};

template <>
struct Definition<Op::kGreater> {
  template <typename T>
  static uint8_t Scalar(T a, T b) {
    return a > b;
  }
};

template <>
struct Definition<Op::kGreaterEqual> {
  template <typename T>
  static uint8_t Scalar(T a, T b) {
    return a >= b;
  }
};

// The first of three operands is a bool.
template <>
struct Definition<Op::kWhere> : SignBlind {
  template <typename T>
  static T Scalar(uint8_t condition, T a, T b) {
    return condition != 0 ? a : b;
  }
};

template <>
struct Definition<Op::kNegate> : SignBlind {
  static Reals Vector(const Reals& x) { return TFMT_EACH(x, hn::Neg(x)); }
  template <typename T>
  static T Scalar(T x) {
    return -Wrapping(x);
  }
};

template <>
struct Definition<Op::kAbs> {
  static Reals Vector(const Reals& x) { return TFMT_EACH(x, hn::Abs(x)); }
  template <std::floating_point T>
  static T Scalar(T x) {
    return std::abs(x);
  }
  template <std::integral T>
  static T Scalar(T x) {
    return std::cmp_less(x, 0) ? -Wrapping(x) : Wrapping(x);
  }
};

template <>
struct Definition<Op::kRound> {
  static Reals Vector(const Reals& x) { return TFMT_EACH(x, RoundEven(x)); }
};

template <>
struct Definition<Op::kSqrt> {
  static Reals Vector(const Reals& x) { return TFMT_EACH(x, hn::Sqrt(x)); }
  static double Scalar(std::same_as<double> auto x) { return std::sqrt(x); }
};

template <>
struct Definition<Op::kExp> {
  static Reals Vector(const Reals& x) { return ExpLanes(x); }
  static double Scalar(std::same_as<double> auto x) { return std::exp(x); }
};

template <>
struct Definition<Op::kLog> {
  static Reals Vector(const Reals& x) { return LogLanes(x); }
  static double Scalar(std::same_as<double> auto x) { return std::log(x); }
};

template <>
struct Definition<Op::kSigmoid> {
  static Reals Vector(const Reals& x) { return SigmoidLanes(x); }
  static double Scalar(std::same_as<double> auto x) {
    const double e = std::exp(-std::abs(x));
    return (x < 0 ? e : 1) / (1 + e);
  }
};

template <>
struct Definition<Op::kTanh> {
  static Reals Vector(const Reals& x) { return TanhLanes(x); }
  static double Scalar(std::same_as<double> auto x) { return std::tanh(x); }
};

template <>
struct Definition<Op::kGelu> {
  static Reals Vector(const Reals& x) { return GeluLanes(x); }
  static double Scalar(std::same_as<double> auto x) {
    return x == -INFINITY ? -0.0 : x / 2 * std::erfc(-x * M_SQRT1_2);
  }
};

}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TFMT_CPU_KERNELS_OPS_INL_H_
