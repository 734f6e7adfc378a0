#include <cmath>
#include <numeric>

#include "support/random.h"

namespace tfmt {
namespace {

TEST(Reduce, AgreesWithTheReference) {
  ForEachTrial(500, [](Random& random) {
    const Tensor x = random.AnyTensor(random.AnyDType(), random.Shape(random.Pick({50, 5000})));
    // Whole numbers add exactly in any order.
    reference::ForEachElement({x.layout()}, [&](const int64_t* at) {
      const Real value = IsFloat(x.dtype()) && random.OneIn(3000) ? NAN : random.Between(-7, 9);
      reference::StoreBits(x, at[0], reference::Encode(x.dtype(), value));
    });
    ReduceOptions options = {std::vector<int>(), random.OneIn(2)};
    Dims kept = x.layout().map().shape;
    Dims shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool reduced = random.OneIn(2);
      if (reduced) options.axes->push_back(random.OneIn(2) ? axis : axis - x.rank());
      if (reduced) kept[axis] = 1;
      if (!reduced || options.keepdims) shape.push_back(kept[axis]);
    }
    const Tensor results = Filled(L(kU8, kept), 0);
    std::vector<std::vector<Real>> groups(results.layout().element_count());
    reference::ForEachElement(
        {x.layout(), Must(Broadcast(results, x.shape())).layout()}, [&](const int64_t* at) {
          groups[at[1]].push_back(reference::Decode(x.dtype(), reference::LoadBits(x, at[0])));
        });
    SCOPED_TRACE(Cat(x.layout().ToString(), " to ", kept));
    const auto check = [&](const Tensor& got, Real start, Real (*fold)(Real, Real), bool mean) {
      Numbers expected;
      for (const std::vector<Real>& group : groups) {
        const auto total =
            static_cast<double>(std::accumulate(group.begin(), group.end(), start, fold));
        expected.push_back(mean ? total / static_cast<double>(group.size()) : total);
      }
      EXPECT_TRUE(SameBuffer(got, Make(L(got.dtype(), shape), expected))) << mean << " " << start;
      EXPECT_EQ(got.shape(), DimSpan(shape));
    };
    const auto add = [](Real a, Real b) { return a + b; };
    check(Must(Sum(x, options)), 0, add, false);
    check(Must(Mean(x, options)), 0, add, true);
    if (x.layout().element_count() == 0) return;
    check(
        Must(Min(x, options)), 99, [](Real a, Real b) { return a < b || a != a ? a : b; }, false);
    check(
        Must(Max(x, options)), -99, [](Real a, Real b) { return a > b || a != a ? a : b; }, false);
  });
}

TEST(Reduce, SumsAHundredMillionFloatsToTheNearestFloat) {
  // 10,000 values, each 10,000 times, so that the exact sum is known and no memory is needed.
  Random random(8);
  Numbers values(10'000);
  Real exact = 0;
  for (double& value : values)
    exact += value = static_cast<float>(random.Between(0, 1 << 24)) / 1e7F;
  const Tensor x = Must(Broadcast(Make(L(kF32, {10'000}), values), {10'000, 10'000}));
  EXPECT_EQ(ValuesOf(Must(Sum(x)))[0], static_cast<float>(exact * 10'000));
}

TEST(Reduce, DoesNotDependOnTheThreadCount) {
  const Tensor x = Must(Evaluate(Sqrt(Iota(L(kF64, {300, 1000}, "ba")))));
  SetThreadCount(1);
  const Tensor alone = Must(Sum(x));
  SetThreadCount(3);
  EXPECT_TRUE(SameBuffer(Must(Sum(x)), alone));
  SetThreadCount(0);
}

TEST(Reduce, DoesNotDependOnTheSimdTarget) {
  const Tensor roots = Must(Evaluate(Sqrt(Iota(L(kF64, {5, 37, 211})))));
  for (const DType dtype : {kF64, kF32, kBF16}) {
    for (const char* format : {"abc", "acb", "aBc16b"}) {
      const Tensor x = Must(To(roots, F(format), dtype));
      for (const std::vector<int>& axes : {std::vector{0}, {1}, {2}, {0, 2}, {0, 1, 2}}) {
        const Tensor first = Must(Sum(x, {axes}));
        ForEachTarget([&] { EXPECT_TRUE(SameBuffer(Must(Sum(x, {axes})), first)) << format; });
      }
    }
  }
}

TEST(Reduce, HasNumPysResultTypesAndErrors) {
  EXPECT_EQ(Must(Sum(Iota(L(kU8, {200})))).dtype(), kU64);
  EXPECT_EQ(Must(Sum(Iota(L(kBool, {3})))).dtype(), kS64);
  EXPECT_EQ(Must(Mean(Iota(L(kS16, {3})))).dtype(), kF64);
  EXPECT_EQ(Must(Max(Iota(L(kBF16, {3})))).dtype(), kBF16);
  EXPECT_TRUE(Fails(Max(Iota(L(kF32, {0}))), "no values"));
  EXPECT_TRUE(Fails(Sum(Iota(L(kF32, {2})), {{{0, -1}}}), "twice"));
}

TEST(Compare, GoesByValueAcrossFormats) {
  const Tensor a = Iota(L(kF32, {2, 5, 3, 3}, "nChw8c"));
  const Tensor b = Iota(L(kU8, a.shape(), "image2d(axis=2,pitch_bytes=64)"));
  EXPECT_TRUE(Must(AllEqual(a, b)));
  EXPECT_FALSE(Must(AllEqual(a, Must(Unsqueeze(b, 0)))));
  Must(SetFlat(a, -1, 89.0005));
  EXPECT_FALSE(Must(AllEqual(a, b)));
  EXPECT_TRUE(Must(AllClose(a, b)));
  EXPECT_FALSE(Must(AllClose(a, b, {.relative = 1e-6})));
  const Tensor odd = Make(L(kF32, {2}), {NAN, INFINITY});
  EXPECT_FALSE(Must(AllClose(odd, odd)));
  EXPECT_TRUE(Must(AllClose(odd, odd, {.equal_nan = true})));
  EXPECT_FALSE(Must(AllClose(odd, -odd, {.equal_nan = true})));
}

}  // namespace
}  // namespace tfmt
