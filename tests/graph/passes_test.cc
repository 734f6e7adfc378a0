#include "graphs.h"

namespace tfmt::graph {
namespace {

absl::StatusOr<Graph> Assigned(const Graph& graph, const Target& target) {
  return InsertReorders(graph, Must(AssignFormats(graph, target)));
}

TEST(Passes, EachKeepsTheResultsOfRandomGraphs) {
  const std::unique_ptr<Target> targets[] = {
      OneDnnTarget(), OneDnnTarget(Activations::kChannelsLast), Must(Image2DTarget())};
  Random random(80);
  for (int trial = 0; trial < 60 && !HasFailure(); ++trial) {
    const Graph graph = RandomGraph(random, static_cast<int>(random.Between(1, 14)));
    const Target& target = *targets[trial % 3];
    for (const auto pass : {FoldConstants, AbsorbTransposes, SimplifyReorders})
      EXPECT_TRUE(SameResults(graph, Must(pass(graph))));
    EXPECT_TRUE(SameResults(graph, Must(FoldBatchNorm(Must(FoldConstants(graph))))));
    EXPECT_TRUE(SameResults(graph, Must(FuseElementwise(graph, target))));
    EXPECT_TRUE(SameResults(graph, Must(PackWeights(Must(Assigned(graph, target))))));
    const Graph optimized = Must(Optimize(graph, target));
    EXPECT_TRUE(SameResults(graph, optimized));
    EXPECT_TRUE(SameResults(graph, Must(Optimize(optimized, *targets[(trial + 1) % 3]))));
    EXPECT_EQ(Verify(optimized, target), absl::OkStatus()) << optimized.ToString();
    EXPECT_EQ(CountReorders(optimized, target).weights, 0) << optimized.ToString();
  }
}

constexpr char kResidualBlockInNhwc[] = R"(
  input %x: f32[n=1,9,7,16] strided
  constant %w: f32[16,16,3,3] strided
  constant %scale: f32[16] strided
  %a: f32[1,16,9,7] strided = Transpose(%x) {perm=[0,3,1,2]}
  %b: f32[1,16,9,7] strided = Conv(%a, %w) {pads=[1,1,1,1]}
  %c: f32[1,9,7,16] strided = Transpose(%b) {perm=[0,2,3,1]}
  %d: f32[1,9,7,16] strided = Mul(%c, %scale)
  %e: f32[1,9,7,16] strided = Relu(%d)
  %f: f32[1,16,9,7] strided = Transpose(%e) {perm=[0,3,1,2]}
  %g: f32[1,16,9,7] strided = Conv(%f, %w) {pads=[1,1,1,1]}
  %h: f32[1,9,7,16] strided = Transpose(%g) {perm=[0,2,3,1]}
  %i: f32[1,9,7,16] strided = Add(%e, %h)
  %j: f32[1,9,7,16] strided = Clip(%i) {min=0, max=6}
  output y = %j)";

TEST(Passes, LeaveAnNhwcBlockAsTwoFusedConvolutions) {
  const Graph graph = Parsed(kResidualBlockInNhwc);
  const auto target = OneDnnTarget();
  const Graph optimized = Must(Optimize(graph, *target));
  EXPECT_TRUE(SameResults(graph, optimized));
  EXPECT_GE(CountReorders(graph, *target).activations, 4);
  EXPECT_LE(CountReorders(optimized, *target).activations, 2);
  EXPECT_EQ(std::ssize(optimized.nodes()) - CountOf(optimized, "Reorder") -
                CountOf(optimized, "Transpose"),
            2)
      << optimized.ToString();
  EXPECT_TRUE(Fails(Verify(graph, *target), "does not take Conv 'b'"));

  const Graph absorbed = Must(FoldConstants(Must(AbsorbTransposes(graph))));
  EXPECT_EQ(CountOf(absorbed, "Transpose"), 2);
  EXPECT_EQ(absorbed.value(absorbed.nodes()[0].outputs[0]).layout->format(), F("nhwc"));
}

TEST(Passes, Image2DTargetKeepsToTheLimitsOfImages) {
  const Graph graph = Parsed(kResidualBlockInNhwc);
  const auto conv_formats = [&](const ImageLimits& limits) {
    const Graph optimized = Must(Optimize(graph, *Must(Image2DTarget(limits))));
    const Node& conv = *std::find_if(optimized.nodes().begin(), optimized.nodes().end(),
                                     [](const Node& node) { return node.op == "Conv"; });
    return std::pair(optimized.value(conv.inputs[0]).layout->format(),
                     optimized.value(conv.inputs[1]).layout->format());
  };
  EXPECT_EQ(conv_formats({64}), std::pair(F("image2d(layout=activation,pitch_pixels=64)"),
                                          F("image2d(layout=conv_weights,pitch_pixels=64)")));
  EXPECT_EQ(conv_formats({64, 27}), std::pair(Format(), Format()));
  EXPECT_TRUE(Fails(Image2DTarget({48}), "power of two"));
}

TEST(SimplifyReorders, CancelsSharesAndMergesButKeepsEveryLossyCast) {
  for (const DType from : AllDTypes()) {
    for (const DType through : AllDTypes()) {
      Graph graph;
      const ValueId x = Must(graph.AddInput("x", L(from, {2, 3})));
      const ValueId there = Must(graph.Add("Reorder", {x}, {{"to", Cat(through)}}, {{}, F("ba")}));
      Must(graph.AddOutput("y", Must(graph.Add("Reorder", {there}, {{"to", Cat(from)}}))));
      Random random(81);
      const Tensor values = Must(To(Must(To(random.Over(L(from, {4000})), {}, kF64)), {}, from));
      const Tensor back = Must(To(Must(To(values, {}, through)), {}, from));
      if (Must(SimplifyReorders(graph)).nodes().empty()) {
        EXPECT_TRUE(Must(AllEqual(values, back, true))) << Cat(from, " through ", through);
      }
    }
  }
  const Graph simple = Must(SimplifyReorders(Parsed(R"(
    input %x: f32[2,8,3] strided
    %a: f64[2,8,3] acb = Reorder(%x) {to="f64"}
    %b: f32[2,8,3] aBc4b = Reorder(%a) {to="f32"}
    %c: f32[2,8,3] aBc4b = Reorder(%x)
    %d: f32[2,8,3] strided = Reorder(%c)
    %e: bf16[2,8,3] strided = Reorder(%d) {to="bf16"}
    %f: f32[2,8,3] strided = Reorder(%e) {to="f32"}
    output b = %b
    output c = %c
    output d = %d
    output f = %f)")));
  EXPECT_EQ(simple.outputs()[0].second, simple.outputs()[1].second);
  EXPECT_EQ(simple.outputs()[2].second, simple.inputs()[0]);
  EXPECT_EQ(simple.nodes().size(), 3U) << simple.ToString();
}

TEST(FuseElementwise, MakesOnePassOverMixedFormats) {
  const Graph graph = Parsed(R"(
    input %x: f32[2,8,3] acb
    input %y: f32[2,8,3] aBc4b
    %a: f32[2,8,3] aBc4b = Reorder(%x)
    %b: f32[2,8,3] aBc4b = Sub(%y, %a)
    %c: f32[2,8,3] aBc4b = Sigmoid(%b)
    %d: f32[2,8,3] aBc4b = Div(%y, %c)
    %e: f32[2,8,3] strided = Reorder(%d)
    output z = %e)");
  const Graph fused = Must(FuseElementwise(graph, *OneDnnTarget()));
  EXPECT_NE(fused.ToString().find(
                "%e: f32[2,8,3] strided = Sub(%y, %x) | Sigmoid(_) | Div(%y, _)\noutput"),
            std::string::npos)
      << fused.ToString();
  EXPECT_TRUE(SameResults(graph, fused));
}

TEST(Passes, KeepAnUnknownOperationAndGiveItRowMajor) {
  const Graph optimized = Must(Optimize(Parsed(R"(
    input %x: f32[1,16,8,8] strided
    constant %w: f32[16,16,1,1] strided
    %a: f32[1,16,8,8] strided = Conv(%x, %w)
    %b: f32[1,16,8,8] strided, %c: ? = Mystery(%a, _, %x) {level=3}
    %d: f32[1,16,8,8] strided = Conv(%b, %w)
    %e: ? = Relu(%c)
    %f: ? = Riddle(%e, %d)
    output y = %f)"),
                                        *OneDnnTarget()));
  for (const Node& node : optimized.nodes()) {
    if (node.op != "Mystery") continue;
    EXPECT_EQ(optimized.value(node.inputs[0]).layout->format(), Format());
  }
  EXPECT_TRUE(Fails(Model::Create(optimized), "unsupported operations: Mystery, Riddle"));
}

}  // namespace
}  // namespace tfmt::graph
