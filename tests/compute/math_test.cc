#include <cmath>

#include "support/random.h"

namespace tfmt {
namespace {

using Args = const std::vector<Expr>&;
using Reals = const std::vector<Real>&;

// An operation, and what it means on exact numbers. On integers, `wrapping` takes its place.
struct MathCase {
  const char* name;
  int arity;
  Expr (*build)(Args);
  Real (*exact)(Reals);
  uint64_t (*wrapping)(uint64_t, uint64_t) = nullptr;
  double tolerance = 0;  // Relative, in f32.
};

Real NanOr(Real a, Real b, Real otherwise) {
  return std::isnan(a) || std::isnan(b) ? NAN : otherwise;
}
Real Truth(bool value) { return value ? 1 : 0; }

uint64_t WrappingPower(uint64_t base, uint64_t exponent) {
  if (exponent == 0) return 1;
  const uint64_t root = WrappingPower(base, exponent / 2);
  return root * root * (exponent % 2 == 1 ? base : 1);
}

const std::vector<MathCase>& MathCases() {
  static const std::vector<MathCase> cases = {
      {"add", 2, [](Args x) { return x[0] + x[1]; }, [](Reals x) { return x[0] + x[1]; },
       [](uint64_t a, uint64_t b) { return a + b; }},
      {"subtract", 2, [](Args x) { return x[0] - x[1]; }, [](Reals x) { return x[0] - x[1]; },
       [](uint64_t a, uint64_t b) { return a - b; }},
      {"multiply", 2, [](Args x) { return x[0] * x[1]; }, [](Reals x) { return x[0] * x[1]; },
       [](uint64_t a, uint64_t b) { return a * b; }},
      {"divide", 2, [](Args x) { return x[0] / x[1]; }, [](Reals x) { return x[0] / x[1]; }},
      {"pow", 2, [](Args x) { return Power(x[0], x[1]); },
       [](Reals x) { return std::pow(x[0], x[1]); }, WrappingPower, 2e-7},
      {"minimum", 2, [](Args x) { return Minimum(x[0], x[1]); },
       [](Reals x) { return NanOr(x[0], x[1], std::min(x[0], x[1])); }},
      {"maximum", 2, [](Args x) { return Maximum(x[0], x[1]); },
       [](Reals x) { return NanOr(x[0], x[1], std::max(x[0], x[1])); }},
      {"equal", 2, [](Args x) { return Equal(x[0], x[1]); },
       [](Reals x) { return Truth(x[0] == x[1]); }},
      {"not_equal", 2, [](Args x) { return NotEqual(x[0], x[1]); },
       [](Reals x) { return Truth(x[0] != x[1]); }},
      {"less", 2, [](Args x) { return Less(x[0], x[1]); },
       [](Reals x) { return Truth(x[0] < x[1]); }},
      {"less_equal", 2, [](Args x) { return LessEqual(x[0], x[1]); },
       [](Reals x) { return Truth(x[0] <= x[1]); }},
      {"greater", 2, [](Args x) { return Greater(x[0], x[1]); },
       [](Reals x) { return Truth(x[0] > x[1]); }},
      {"greater_equal", 2, [](Args x) { return GreaterEqual(x[0], x[1]); },
       [](Reals x) { return Truth(x[0] >= x[1]); }},
      {"where", 3, [](Args x) { return Where(x[2], x[0], x[1]); },
       [](Reals x) { return x[2] != 0 ? x[0] : x[1]; }},
      {"clamp", 3, [](Args x) { return Clip(x[0], x[1], x[2]); },
       [](Reals x) {
         return NanOr(x[0], NanOr(x[1], x[2], 0), std::min(std::max(x[0], x[1]), x[2]));
       }},
      {"negate", 1, [](Args x) { return -x[0]; }, [](Reals x) { return -x[0]; },
       [](uint64_t a, uint64_t) { return -a; }},
      {"abs", 1, [](Args x) { return Abs(x[0]); }, [](Reals x) { return std::abs(x[0]); }},
      {"relu", 1, [](Args x) { return Relu(x[0]); }, [](Reals x) { return x[0] < 0 ? 0 : x[0]; }},
      {"sqrt", 1, [](Args x) { return Sqrt(x[0]); }, [](Reals x) { return std::sqrt(x[0]); }},
      {"exp", 1, [](Args x) { return Exp(x[0]); }, [](Reals x) { return std::exp(x[0]); }, nullptr,
       1e-6},
      {"log", 1, [](Args x) { return Log(x[0]); }, [](Reals x) { return std::log(x[0]); }, nullptr,
       1e-6},
      {"sigmoid", 1, [](Args x) { return Sigmoid(x[0]); },
       [](Reals x) { return 1 / (1 + std::exp(-x[0])); }, nullptr, 1e-6},
      {"tanh", 1, [](Args x) { return Tanh(x[0]); }, [](Reals x) { return std::tanh(x[0]); },
       nullptr, 1e-6},
      {"gelu", 1, [](Args x) { return Gelu(x[0]); },
       [](Reals x) { return x[0] < -1e4 ? 0 : x[0] / 2 * std::erfc(-x[0] / std::sqrt(2.L)); },
       nullptr, 2e-6}};
  return cases;
}

Real RoundedTo(DType dtype, Real x) {
  return reference::Decode(dtype, reference::Encode(dtype, x));
}

DType ComputedIn(DType dtype) { return IsFloat(dtype) && dtype != kF64 ? kF32 : dtype; }

// The result as stored in `result` dtype, but for a narrow float, which is not yet rounded.
Real Expected(const MathCase& op, std::vector<Real> x, DType promoted, DType result, bool exactly) {
  for (size_t i = 0; i < x.size() && !exactly; ++i) {
    if (i < 2 || op.name != std::string("where")) x[i] = RoundedTo(ComputedIn(promoted), x[i]);
  }
  if (IsFloat(result) || result == kBool) return RoundedTo(ComputedIn(result), op.exact(x));
  const auto bits = [](Real v) { return reference::Encode(v < 0 ? kS64 : kU64, v); };
  const bool fraction = op.wrapping == WrappingPower && x[1] < 0 && std::abs(x[0]) != 1;
  const uint64_t wide = fraction                 ? 0
                        : op.wrapping != nullptr ? op.wrapping(bits(x[0]), bits(x.back()))
                                                 : bits(op.exact(x));
  return reference::Decode(result, wide & ~uint64_t{0} >> (64 - BitWidth(result)));
}

// Random bits are mostly huge or tiny, so most values are replaced with modest ones.
Tensor MathOperand(Random& random, DType dtype, DimSpan shape) {
  Tensor tensor = random.AnyTensor(dtype, shape);
  reference::ForEachElement({tensor.layout()}, [&](const int64_t* at) {
    if (dtype != kBool && random.OneIn(5)) return;
    const Real value = static_cast<Real>(random.Between(-40, 40)) / (dtype == kBool ? 1 : 8);
    reference::StoreBits(tensor, at[0],
                         reference::Encode(dtype, dtype == kBool ? value > 0 : value));
  });
  return tensor;
}

void CheckMath(const MathCase& op, Random& random) {
  const Dims shape = random.Shape(random.Pick({30, 300, 3000}));
  const DType usual = random.OneIn(2) ? kF32 : random.AnyDType();
  std::vector<Expr> operands;
  std::vector<std::vector<Real>> values;
  std::string trace = op.name;
  bool integers = true;
  std::optional<Tensor> first;
  for (int i = 0; i < op.arity; ++i) {
    const DType dtype = op.arity == 2 && random.OneIn(3) ? random.AnyDType() : usual;
    const Tensor tensor = MathOperand(random, dtype, random.BroadcastableTo(shape));
    if (!first) first = tensor;
    operands.emplace_back(tensor);
    values.push_back(RealsOf(Must(Broadcast(tensor, shape))));
    trace += " " + tensor.layout().ToString();
    integers = integers && !IsFloat(dtype);
  }
  const Expr expression = op.build(operands);
  const absl::StatusOr<Tensor> fresh = Evaluate(expression);
  if (Fails(fresh, "not defined for bool")) return;
  const DType result = Must(fresh).dtype();
  const DType promoted =
      result == kBool ? Must(Evaluate(Minimum(operands[0], operands[op.arity > 1 ? 1 : 0]))).dtype()
                      : result;
  const bool in_place = first->shape() == DimSpan(shape) && random.OneIn(4);
  const Tensor out =
      in_place ? *first : random.AnyTensor(random.OneIn(4) ? random.AnyDType() : result, shape);
  const Tensor expected = Clone(out);
  Must(Evaluate(expression, out));
  SCOPED_TRACE(Cat(trace, " -> ", out.layout().ToString()));
  reference::Clear(expected);
  size_t n = 0;
  reference::ForEachElement({out.layout()}, [&](const int64_t* at) {
    std::vector<Real> x;
    x.reserve(values.size());
    for (const std::vector<Real>& operand : values) x.push_back(operand[n]);
    ++n;
    const Real want = Expected(op, x, promoted, result, integers && result == kBool);
    const uint64_t bits = reference::LoadBits(out, at[0]);
    const Real got = reference::Decode(out.dtype(), bits);
    // Rounding twice, first to long double, may be off by one place of an f64.
    const Real slack = result == kF64 ? (op.tolerance > 0 ? 1e-12 : 3e-16) : op.tolerance;
    const Real error = IsFloat(result) && slack > 0 && std::isfinite(want)
                           ? std::abs(want) * slack + (result == kF64 ? 1e-320L : 3e-45L)
                           : 0;
    const bool close =
        got >= RoundedTo(out.dtype(), want - error) && got <= RoundedTo(out.dtype(), want + error);
    const bool accept = close || (out.dtype() == kBool && std::abs(want) <= error);
    reference::StoreBits(expected, at[0], accept ? bits : reference::Encode(out.dtype(), want));
  });
  ASSERT_TRUE(SameBuffer(out, expected));
}

TEST(Math, AgreesWithTheReferenceOnRandomOperands) {
  size_t next = 0;
  ForEachTrial(40 * static_cast<int>(MathCases().size()), [&](Random& random) {
    CheckMath(MathCases()[next++ % MathCases().size()], random);
  });
}

TEST(Math, FusedChainsEqualTheirStepsOneByOne) {
  ForEachTrial(150, [](Random& random) {
    const Dims shape = random.Shape(3000);
    const auto any = [&] { return MathOperand(random, kF32, random.BroadcastableTo(shape)); };
    const Tensor a = MathOperand(random, kF32, shape);
    const Tensor scale = any();
    const Tensor shift = any();
    const Tensor residual = any();
    const auto step = [](const Expr& x) { return Must(Evaluate(x)); };
    EXPECT_TRUE(SameBuffer(step(Relu(a * scale + shift + residual)),
                           step(Relu(step(step(step(a * scale) + shift) + residual)))));
    EXPECT_TRUE(SameBuffer(step(Axpby(0.5, a, -3, shift)), step(step(a * 0.5) + step(shift * -3))));
    const Tensor out = random.AnyTensor(random.AnyDType(), shape);
    const Tensor expected = Clone(out);
    reference::Reorder(Must(Broadcast(Make(L(kF64, {}), {3}), shape)), expected);
    Must(Fill(out, 3));
    EXPECT_TRUE(SameBuffer(out, expected));
  });
}

TEST(Math, PromotesAsNumPyDoes) {
  // np.promote_types of NumPy 2, for the dtypes of the first row.
  const std::vector<std::string> table = {"bool u8 s8 u16 s16 u32 s32 u64 s64 f16 f32 f64",
                                          "u8 u8 s16 u16 s16 u32 s32 u64 s64 f16 f32 f64",
                                          "s8 s16 s8 s32 s16 s64 s32 f64 s64 f16 f32 f64",
                                          "u16 u16 s32 u16 s32 u32 s32 u64 s64 f32 f32 f64",
                                          "s16 s16 s16 s32 s16 s64 s32 f64 s64 f32 f32 f64",
                                          "u32 u32 s64 u32 s64 u32 s64 u64 s64 f64 f64 f64",
                                          "s32 s32 s32 s32 s32 s64 s32 f64 s64 f64 f64 f64",
                                          "u64 u64 f64 u64 f64 u64 f64 u64 f64 f64 f64 f64",
                                          "s64 s64 s64 s64 s64 s64 s64 f64 s64 f64 f64 f64",
                                          "f16 f16 f16 f32 f32 f64 f64 f64 f64 f16 f32 f64",
                                          "f32 f32 f32 f32 f32 f64 f64 f64 f64 f32 f32 f64",
                                          "f64 f64 f64 f64 f64 f64 f64 f64 f64 f64 f64 f64"};
  const auto one = [](DType dtype) { return Make(L(dtype, {}), {1}); };
  const auto type = [](const Expr& x) { return Must(Evaluate(x)).dtype(); };
  const auto cell = [&](size_t i, size_t j) {
    return Must(ParseDType(SplitText(table[i], ' ')[j]));
  };
  for (size_t i = 0; i < table.size(); ++i) {
    for (size_t j = 0; j < table.size(); ++j) {
      EXPECT_EQ(type(one(cell(0, i)) + one(cell(0, j))), cell(i, j)) << i << " " << j;
    }
  }
  EXPECT_EQ(type(one(kBF16) + one(kF16)), kF32);
  EXPECT_EQ(type(one(kBF16) + one(kS32)), kF64);
  EXPECT_EQ(type(one(kBF16) * 0.1), kBF16);
  EXPECT_EQ(type(one(kU8) + 1), kU8);
  EXPECT_EQ(type(one(kU8) + 1.5), kF64);
  EXPECT_EQ(type(one(kS8) / one(kS8)), kF64);
  EXPECT_EQ(type(Sqrt(one(kS8))), kF16);
  EXPECT_TRUE(Fails(Evaluate(one(kU8) + 300), "does not fit u8"));
  EXPECT_EQ(ValuesOf(Must(Evaluate(Less(one(kU8), 300)))), Numbers{1});
}

TEST(Math, DefinesOverflowAndDivisionByZero) {
  const Tensor x = Make(L(kS32, {3}), {INT32_MIN, INT32_MAX, 0});
  EXPECT_EQ(ValuesOf(Must(Evaluate(x + 1))), (Numbers{INT32_MIN + 1, INT32_MIN, 1}));
  EXPECT_EQ(ValuesOf(Must(Evaluate(Abs(x)))), (Numbers{INT32_MIN, INT32_MAX, 0}));
  Must(Evaluate(x / 0, x));
  EXPECT_EQ(ValuesOf(x), (Numbers{INT32_MIN, INT32_MAX, 0}));
}

TEST(Math, KeepsPaddingZero) {
  const Tensor x = Iota(L(kF32, {1, 3, 2, 2}, "nChw8c"));
  const Tensor y = Must(Evaluate(Exp(Must(Evaluate(x + Make(L(kF32, {1}), {5}))))));
  ASSERT_EQ(y.format(), F("nChw8c"));
  const Numbers slots = SlotsOf(y);
  for (int i = 0; i < 32; ++i) {
    const int index = i % 8 * 4 + i / 8;
    const double expected = i % 8 < 3 ? std::exp(index + 5) : 0;
    EXPECT_NEAR(slots[i], expected, expected * 1e-6);
  }
}

TEST(Math, BroadcastsBothSides) {
  const Expr difference = Make(L(kF32, {2, 1}), {10, 20}) - Make(L(kF32, {1, 3}), {1, 2, 3});
  EXPECT_EQ(ValuesOf(Must(Evaluate(difference))), (Numbers{9, 8, 7, 19, 18, 17}));
  EXPECT_TRUE(Fails(Evaluate(Exp(difference + Iota(L(kF32, {4})))), "do not broadcast"));
}

TEST(Math, LeavesTheNeighboursOfAView) {
  const Tensor x = Make(L(kF32, {1, 32, 2, 2}, "nChw16c"), Numbers(128, 1));
  const Tensor view = Must(Slice(x, 1, 0, 17));
  Must(Evaluate(view + 1, view));
  EXPECT_EQ(ValuesOf(view), Numbers(68, 2));
  EXPECT_EQ(ValuesOf(Must(Slice(x, 1, 17, {}))), Numbers(60, 1));
}

TEST(Math, ReadsOverlappingInputsFirst) {
  const Tensor a = Iota(L(kF32, {2, 2}));
  Must(Evaluate(a + Must(Permute(a, {1, 0})), a));
  EXPECT_EQ(ValuesOf(a), (Numbers{0, 3, 3, 6}));
}

TEST(Math, TakesTheFormatOfTheFirstOperandOfTheResultsShape) {
  const Tensor bias = Iota(L(kF32, {1, 5, 1, 1}, "nChw8c"));
  const Tensor x = Iota(L(kF32, {2, 5, 3, 3}, "nhwc"));
  EXPECT_EQ(Must(Evaluate(bias + x + Iota(L(kF32, x.shape())))).format(), F("nhwc"));
}

}  // namespace
}  // namespace tfmt
