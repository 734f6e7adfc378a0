// The builder's checks, the text form and files.

#include "graphs.h"

namespace tfmt::graph {
namespace {

absl::StatusOr<Graph> Reparsed(const Graph& graph, std::string_view text) {
  return ParseGraph(text, [&](const std::string& name) -> absl::StatusOr<Tensor> {
    for (const Value& value : graph.values()) {
      if (value.name == name && value.data) return *value.data;
    }
    return absl::NotFoundError(name);
  });
}

TEST(Graph, RefusesNodesThatMakeNoSense) {
  Graph graph;
  const ValueId x = Must(graph.AddInput("x", L(kF32, {1, 4, 5, 5})));
  const ValueId w = Must(graph.AddConstant("w", Iota(L(kF32, {8, 3, 3, 3}))));
  EXPECT_TRUE(Fails(graph.Add("Conv", {x, w}, {}, {"c"}),
                    "Conv 'c': weights of shape [8,3,3,3] do not fit"));
  EXPECT_TRUE(Fails(graph.Add("Add", {x, w}), "do not broadcast"));
  EXPECT_TRUE(Fails(graph.Add("Relu", {x, x}), "cannot take 2 inputs"));
  EXPECT_TRUE(Fails(graph.Add("Relu", {7}), "no value 7"));
  EXPECT_TRUE(Fails(graph.Add("Softmax", {x}, {{"axes", Dims{1}}}), "did you mean 'axis'"));
  EXPECT_TRUE(Fails(graph.Add("Softmax", {x}, {{"axis", "one"}}), "one whole number"));
  EXPECT_TRUE(Fails(graph.Add("MaxPool", {x}, {{"kernel_shape", Dims{6, 6}}}), "does not fit"));
  EXPECT_TRUE(Fails(graph.Add("Reshape", {w, x}), "must follow from constants"));
  EXPECT_TRUE(Fails(graph.Add("Relu", {x}, {}, {{}, F("ab")}), "rank"));
  EXPECT_TRUE(Fails(graph.Add("Where", {x}), "Where"));
  EXPECT_TRUE(Fails(graph.AddInput("x", L(kF32, {})), "taken"));
  EXPECT_TRUE(graph.nodes().empty());
  EXPECT_TRUE(Fails(Model::Create(graph), "no outputs"));
}

// Earlier releases did not know these operations, so their files have them in any form.
TEST(Graph, KeepsOtherFormsOfLaterOperations) {
  const Graph graph = Parsed(R"(
    input %x: f32[2,4] strided
    constant %s: f32[2] strided
    %a: f32[4,8] strided = Resize(%x, _, %s) {mode="nearest"}
    %b: f32[2,4] strided, %c: ? = LayerNormalization(%x, %x) {stash_type=1}
    %d: f32[1,1] strided = ReduceMin(%x)
    %e: s32[7] strided = Where(%x, %x, %x)
    %f: f32[2,4] strided = Erf(%x)
    %g: u8[2,4] strided = Quantize(%x) {scale=0.5}
    output a = %a
    output b = %b
    output d = %d
    output e = %e
    output f = %f
    output g = %g)");
  EXPECT_EQ(
      UnsupportedOperations(graph),
      (std::vector<std::string>{"Resize", "LayerNormalization", "ReduceMin", "Where", "Quantize"}));
  EXPECT_TRUE(Fails(Model::Create(graph), "Resize 'a': only its last inputs may be left"));
  EXPECT_TRUE(Fails(Optimize(graph, *OneDnnTarget()), "Resize 'a': only its last inputs"));
}

TEST(Graph, TextReadsBackAndSurvivesMutation) {
  Random random(100);
  const auto target = Must(Image2DTarget());
  for (int trial = 0; trial < 40; ++trial) {
    const Graph graph = Must(Optimize(RandomGraph(random, 10), *target));
    const std::string text = graph.ToString();
    ASSERT_EQ(Must(Reparsed(graph, text)).ToString(), text);
    for (int edit = 0; edit < 40; ++edit) {
      std::string changed = text;
      changed[random.Between(0, std::ssize(text) - 1)] =
          random.Pick(std::string("0129-_%,\"\\[](){}|=? \n"));
      if (const absl::StatusOr<Graph> other = Reparsed(graph, changed); other.ok()) {
        ASSERT_EQ(Must(Reparsed(*other, other->ToString())).ToString(), other->ToString());
      }
    }
  }
  EXPECT_TRUE(Fails(ParseGraph("tfmt graph 3\n", {}), "newer tfmt"));
  EXPECT_TRUE(Fails(ParseGraph("tfmt graph 1\n\noutput y = %x", {}),
                    "line 3: no earlier value is called 'x'"));
}

TEST(Graph, NamesStayTextInFilesAndDrawings) {
  const Folder folder;
  const std::string name = "a \"b\"\\N\n\x1b[0m &lt; é";
  Graph graph;
  const ValueId x = Must(graph.AddInput(name, L(kF32, {2}), {name}));
  const ValueId c = Must(graph.AddConstant("tfmt.graph", Iota(L(kF32, {2}))));
  Must(graph.AddOutput(name, Must(graph.Add("Add", {x, c}, {}, {name}))));
  Must(SaveGraph(folder / "a.tfmt", graph));
  const Graph loaded = Must(LoadGraph(folder / "a.tfmt"));
  EXPECT_EQ(loaded.outputs()[0].first, name);
  EXPECT_TRUE(SameResults(graph, loaded));
  EXPECT_EQ((graph.ToDot() + graph.ToString()).find('\x1b'), std::string::npos);
  EXPECT_NE(graph.ToDot().find(R"(a \"b\"\\N)"), std::string::npos);
}

}  // namespace
}  // namespace tfmt::graph
