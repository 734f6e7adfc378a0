#include <thread>

#include "allocations.h"
#include "graphs.h"

namespace tfmt::graph {
namespace {

// A graph of one convolution, with the formats filled in.
Graph ConvIn(std::string_view activations, std::string_view weights) {
  return Parsed(Cat("input %x: f32[n=1,32,h=14,w=14] strided\n", "constant %w: f32[32,32,3,3] ",
                    weights, "\n", "%a: f32[1,32,14,14] ", activations, " = Reorder(%x)\n",
                    "%b: f32[1,32,12,12] ", activations, " = Conv(%a, %w) | Relu(_)\n",
                    "%c: f32[1,32,12,12] strided = Reorder(%b)\n", "output y = %c"));
}

TEST(Model, UsesStoredWeightsOnAJitKernelAndElseRepacksAndSaysSo) {
  const Folder folder;
  const Graph plain = ConvIn("strided", "strided");
  const Graph packed = Must(Optimize(plain, *OneDnnTarget(Activations::kBlocked)));
  const std::pair<Graph, std::vector<std::string>> cases[] = {{packed, {}},
                                                              {ConvIn("nChw8c", "OIhw8i8o"), {}},
                                                              {ConvIn("nChw4c", "OIhw8i8o"), {}},
                                                              {ConvIn("nChw8c", "OIhw2o4i"), {"w"}},
                                                              {plain, {"w"}}};
  for (const auto& [graph, repacked] : cases) {
    Must(SaveGraph(folder / "a.tfmt", graph));
    const Model model = Must(Model::Open(folder / "a.tfmt"));
    Context context(model);
    Must(context.Run(NoiseFor(plain)));
    EXPECT_EQ(model.repacked(), repacked) << graph.ToString();
    for (const Step& step : context.steps())
      EXPECT_TRUE(step.kernel.find("ref") == std::string::npos &&
                  step.kernel.find("gemm:") == std::string::npos);
    EXPECT_TRUE(SameResults(plain, model.graph()));
  }
}

TEST(Model, ServesOtherShapesOnSeveralThreads) {
  const Graph plain = ConvIn("strided", "strided");
  const Model model = Must(Model::Create(ConvIn("nChw8c", "OIhw2o4i")));
  std::vector<std::thread> threads;
  for (int number = 0; number < 3; ++number) {
    threads.emplace_back([&, number] {
      Random random(number);
      Context context(model);
      for (int run = 0; run < 12; ++run) {
        const Tensor x = Noise(random, {1 + run % 2, 32, 5 + run % 3, 6});
        const Tensor y = Must(context.Run({{"x", Must(To(x, F("nhwc"), kF64))}}))[0];
        EXPECT_TRUE(Must(AllClose(y, ResultsOf(plain, {{"x", x}})[0], {0, 1e-4})));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(model.repacked().size(), 1U);

  Context context(model);
  EXPECT_TRUE(Fails(context.Run({}), "'x' is missing"));
  EXPECT_TRUE(Fails(context.Run({{"z", Iota(L(kF32, {1}))}}), "the model's inputs are 'x'"));
  EXPECT_TRUE(Fails(context.Run({{"x", Iota(L(kF32, {1, 9, 9, 32}))}}), "takes [n,32,h,w]"));
  EXPECT_TRUE(Fails(context.Run({{"x", Iota(L(kU8, {1, 32, 9, 9}))}}), "is u8"));
  EXPECT_TRUE(Fails(context.Run({{"x", Iota(L(kF32, {1, 32, 2, 2}))}}), "does not fit"));
}

TEST(Model, AllocatesNothingOfItsOwnInTheSteadyState) {
  if (AllocatedBytes() == 0) GTEST_SKIP() << "allocations are not counted in this build";
  const Graph own = Parsed(R"(
    input %x: f32[2,5,3] strided
    %a: f32[2,5,3] aBc4b = Exp(%x) | Add(_, %x)
    %b: f32[2,10,3] aBc4b = Concat(%a, %x) {axis=1}
    %c: f32[2,10,5] strided = Pad(%b) {pads=[0,0,1,0,0,1], mode="reflect"}
    %d: f32[1,1,1] strided = ReduceMean(%c) {axes=[0,1,2]}
    %e: s64[2,5,3] strided = Cast(%x) {to="s64"}
    %f: f32[2,5,3,10,5] strided = Gather(%c, %e)
    output y = %d
    output z = %f)");
  const auto allocated_by_second_run = [](const Graph& graph) {
    Context context(Must(Model::Create(graph)));
    const NamedTensors inputs = NoiseFor(graph);
    Must(context.Run(inputs));
    const int64_t before = AllocatedBytes();
    const bool ran = context.Run(inputs).ok();
    return ran ? AllocatedBytes() - before : -1;
  };
  EXPECT_EQ(allocated_by_second_run(own), 0);
  // oneDNN makes small tables in each call. Each activation here would take more.
  EXPECT_LT(static_cast<uint64_t>(allocated_by_second_run(ConvIn("nChw8c", "OIhw8i8o"))), 16000U);
}

TEST(Model, TakesItsOwnOutputsAsInputs) {
  const Graph graph = Parsed(R"(
    input %a: f32[4] strided
    input %b: f32[4] strided
    %c: f32[4] strided = Sub(%a, %b)
    output a = %a
    output c = %c)");
  Context context(Must(Model::Create(graph)));
  const absl::Span<const Tensor> first =
      Must(context.Run({{"a", Iota(L(kF32, {4}), 10)}, {"b", Iota(L(kF32, {4}))}}));
  EXPECT_EQ(ValuesOf(Must(context.Run({{"a", first[1]}, {"b", first[0]}}))[1]),
            (Numbers{0, -1, -2, -3}));
}

}  // namespace
}  // namespace tfmt::graph
