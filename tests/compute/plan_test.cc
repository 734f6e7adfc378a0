// Which kernels typical plans choose. A change that sends one down a slower route gives the same
// values, so only these tests would notice.

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "support/random.h"

namespace tfmt {
namespace {

std::string PlanOf(const Expr& expression, const Layout& out) {
  return Must(Plan::Create(expression, Must(Tensor::Empty(out)))).ToString();
}

Tensor Blank(DType dtype, DimSpan shape, std::string_view format = "strided") {
  return Must(Tensor::Empty(L(dtype, shape, format)));
}

testing::AssertionResult Uses(const std::string& plan, const std::vector<std::string_view>& parts) {
  for (const std::string_view part : parts) {
    if (plan.find(part) == std::string::npos) {
      return testing::AssertionFailure() << "there is no '" << part << "' in\n" << plan;
    }
  }
  return testing::AssertionSuccess();
}

TEST(Plan, ChoosesTheFastKernelsForTypicalWork) {
  if (SimdTargets().size() == 1) GTEST_SKIP() << "this build has no vector kernels";
  const Dims shape = {1, 64, 56, 56};
  const Tensor nchw = Blank(kF32, shape);
  const Tensor blocked = Blank(kF32, shape, "nChw16c");
  const Tensor image = Blank(kU8, {1, 3, 224, 224}, "nhwc");
  const Tensor codes = Must(
      Quantize(Must(Tensor::Zeros(L(kF32, {256, 1024}))), {}, kS4, {.axis = 1, .group_size = 32}));
  const Tensor bias = Blank(kF32, {1, 64, 1, 1});
  const Tensor large = Blank(kF32, {8, 256, 56, 56});

  EXPECT_TRUE(Uses(PlanOf(nchw, blocked.layout()), {"\n  transpose 16 by"}));
  EXPECT_TRUE(Uses(PlanOf(Blank(kF32, shape, "nChw8c"), blocked.layout()), {"\n  runs 32 x"}));
  EXPECT_TRUE(Uses(PlanOf(nchw, L(kBF16, shape, "nChw16c")),
                   {"panels", "steps: load f32, store bf16", "in: in place; out: transpose"}));
  EXPECT_TRUE(Uses(PlanOf(nchw, L(kBF16, shape)), {"in: in place; out: in place"}));
  EXPECT_TRUE(Uses(PlanOf(blocked + bias, blocked.layout()), {"in: in place; in: in place; out"}));
  EXPECT_TRUE(Uses(PlanOf(nchw * bias, nchw.layout()), {"splat"}));
  // With vectors of 16 bytes, the planner estimates that a shuffle is cheaper.
  const bool is_wide = SimdTarget().starts_with("avx");
  EXPECT_TRUE(
      Uses(PlanOf(image, L(kF32, image.shape())), {is_wide ? "deinterleave 3" : "in: shuffle"}));
  EXPECT_TRUE(Uses(PlanOf(Must(Slice(image, 1, {}, {}, -1)), image.layout()), {"shuffle"}));
  EXPECT_TRUE(Uses(PlanOf(codes, L(kBF16, codes.shape())),
                   {"steps: load s4, multiply, store bf16", "splat; out: in place"}));
  EXPECT_TRUE(
      Uses(PlanOf(Blank(kS4, codes.shape()), L(kS4, codes.shape(), "ba")), {"cross", "transpose"}));
  EXPECT_TRUE(Uses(PlanOf(large, L(kBF16, large.shape(), "nChw16c")), {"streamed", "transpose"}));
  if (SimdTarget() != "avx2") return;
  EXPECT_TRUE(Uses(PlanOf(large, L(kF32, large.shape(), "nChw16c")), {"streaming transpose"}));
  EXPECT_TRUE(
      Uses(PlanOf(Blank(kF32, {2048, 4000}), L(kF32, {2048, 4000}, "ba")), {"then stream"}));
}

TEST(Plan, ReducesIntoAnyFormatAndRunsOnOtherTensors) {
  const Tensor planned = Must(Tensor::Zeros(L(kF32, {3, 20, 70, 9}, "nChw8c")));
  const Tensor x = Iota(planned.layout());
  const std::pair<Reducer, decltype(&Sum)> reducers[] = {
      {Reducer::kSum, Sum}, {Reducer::kMean, Mean}, {Reducer::kMin, Min}, {Reducer::kMax, Max}};
  for (const auto& [reducer, function] : reducers) {
    for (const std::vector<int>& axes : {std::vector{2, 3}, {0}, {0, 1, 2, 3}}) {
      const Tensor expected = Must(function(Expr(x) - 5, {.axes = axes, .keepdims = true}));
      const Tensor out = Must(Tensor::Empty(L(kF32, expected.shape(), "nChw16c")));
      Must(Must(Plan::Create(reducer, Expr(planned) - 5, out)).Run({x}, out));
      EXPECT_TRUE(Must(AllEqual(out, expected)));
    }
  }
  EXPECT_TRUE(
      Fails(Plan::Create(Reducer::kSum, x, Iota(L(kF32, {3, 2, 1, 1}))), "cannot be reduced"));
}

#ifdef __x86_64__
// SSE code, the caller's too, is slow while the upper halves of the vector registers are in use.
// An optimizing compiler clears them after every kernel but a chain.
TEST(Plan, LeavesTheUpperHalvesOfVectorsClear) {
  unsigned features = 0, unused = 0;
  __get_cpuid_count(0xD, 1, &features, &unused, &unused, &unused);
  if ((features & 4) == 0 || !__builtin_cpu_supports("avx"))
    GTEST_SKIP() << "this processor does not tell which state is in use";
  const auto in_use = [] {
    unsigned low = 0, high = 0;
    asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(1));
    return low & 0x44;  // The bits of the upper 128 and the upper 256 bits.
  };
  asm volatile("vzeroupper");
  if (in_use() != 0) GTEST_SKIP() << "this processor reports clear halves as in use";
  const Tensor x = Must(Tensor::Zeros(L(kF32, {32, 64})));
  ForEachTarget([&] {
    const Tensor out = Must(Tensor::Zeros(L(kBF16, x.shape())));
    const Plan plan = Must(Plan::Create(x.layout(), out.layout()));
    const absl::Status status = plan.Run(x.storage().data, out.storage().data);
    const unsigned state = in_use();
    Must(status);
    EXPECT_EQ(state, 0);
  });
}
#endif

}  // namespace
}  // namespace tfmt
