#include <set>

#include "graphs.h"
#include "layout/axis_map.h"

namespace tfmt::graph {
namespace {

// Arbitrary choices and costs, the same whenever it is asked.
class ArbitraryTarget final : public Target {
 public:
  ArbitraryTarget(uint64_t seed, int64_t choices) : seed_(seed), choices_(choices) {}

  std::vector<Choice> Choices(const Graph& /*graph*/, const Node& node) const override {
    Random random(seed_ * 1000 + node.outputs[0]);
    const auto format = [&] { return F(random.Pick({"strided", "acb", "aBc4b", "cba"})); };
    std::vector<Choice> choices(random.Between(choices_ - 2, choices_));
    for (Choice& choice : choices) {
      choice = {{}, format(), static_cast<double>(random.Between(0, 20))};
      for (size_t i = 0; i < node.inputs.size(); ++i)
        choice.inputs.push_back(random.OneIn(8) ? std::nullopt : std::optional(format()));
    }
    return choices;
  }

  double ReorderCost(const Layout& from, const Layout& to) const override {
    return static_cast<double>(
        1 + (seed_ + std::hash<std::string>()(from.ToString() + to.ToString())) % 25);
  }

 private:
  uint64_t seed_;
  int64_t choices_;
};

double CostOf(const Graph& graph, const Target& target, const std::vector<Choice>& choices) {
  double cost = 0;
  std::set<std::pair<ValueId, std::string>> wanted;
  for (size_t i = 0; i < choices.size(); ++i) {
    cost += choices[i].cost;
    for (size_t k = 0; k < choices[i].inputs.size(); ++k) {
      if (choices[i].inputs[k])
        wanted.emplace(graph.nodes()[i].inputs[k], choices[i].inputs[k]->name());
    }
  }
  for (const auto& [name, id] : graph.outputs()) wanted.emplace(id, "strided");
  for (const auto& [id, format] : wanted) {
    const Value& value = graph.value(id);
    const std::string made = value.producer < 0 ? "strided" : choices[value.producer].output.name();
    if (made != format)
      cost += target.ReorderCost(L(kF32, value.layout->shape(), made),
                                 L(kF32, value.layout->shape(), format));
  }
  return cost;
}

double LeastByBruteForce(const Graph& graph, const Target& target) {
  std::vector<std::vector<Choice>> all;
  Dims counts;
  for (const Node& node : graph.nodes())
    counts.push_back(std::ssize(all.emplace_back(target.Choices(graph, node))));
  double least = 1e300;
  Dims index(counts.size());
  do {
    std::vector<Choice> choices;
    for (size_t i = 0; i < all.size(); ++i) choices.push_back(all[i][index[i]]);
    least = std::min(least, CostOf(graph, target, choices));
  } while (NextIndex(index, counts));
  return least;
}

ValueId SeriesParallel(Graph& graph, Random& random, ValueId x, int64_t nodes) {
  if (nodes < 2) return nodes == 0 ? x : Must(graph.Add("Tanh", {x}));
  const int64_t part = random.Between(1, nodes - 1);
  const ValueId first = SeriesParallel(graph, random, x, part);
  if (random.OneIn(2)) return SeriesParallel(graph, random, first, nodes - part);
  return Must(graph.Add("Add", {first, SeriesParallel(graph, random, x, nodes - part - 1)}));
}

Graph Tangle(Random& random, int64_t nodes, bool series_parallel) {
  Graph graph;
  ValueId last = Must(graph.AddInput("x", L(kF32, {2, 6, 3})));
  if (series_parallel) last = SeriesParallel(graph, random, last, nodes);
  for (int64_t i = 0; i < nodes && !series_parallel; ++i)
    last = Must(graph.Add("Max", {last, static_cast<ValueId>(random.Between(0, last))}));
  Must(graph.AddOutput("y", last));
  return graph;
}

TEST(AssignFormats, CostsWhatBruteForceFinds) {
  Random random(90);
  for (int trial = 0; trial < 150; ++trial) {
    const Graph graph = Tangle(random, random.Between(1, 7), trial % 2 == 0);
    const ArbitraryTarget target(trial, 3);
    const Assignment assignment = Must(AssignFormats(graph, target));
    ASSERT_TRUE(assignment.exact);
    ASSERT_EQ(assignment.cost, CostOf(graph, target, assignment.choices));
    ASSERT_EQ(assignment.cost, LeastByBruteForce(graph, target)) << graph.ToString();
    ASSERT_TRUE(SameResults(graph, Must(InsertReorders(graph, assignment))));
  }
}

TEST(AssignFormats, IsExactOnLargeSeriesParallelGraphsAndSaysWhenItIsNot) {
  Random random(91);
  const ArbitraryTarget target(1, 6);
  EXPECT_TRUE(Must(AssignFormats(Tangle(random, 600, true), target)).exact);
  const Graph tangled = Tangle(random, 150, false);
  const Assignment assignment = Must(AssignFormats(tangled, target));
  EXPECT_FALSE(assignment.exact);
  EXPECT_EQ(assignment.cost, CostOf(tangled, target, assignment.choices));
  std::vector<Choice> greedy;
  for (const Node& node : tangled.nodes()) {
    const std::vector<Choice> choices = target.Choices(tangled, node);
    greedy.push_back(
        *std::min_element(choices.begin(), choices.end(),
                          [](const Choice& a, const Choice& b) { return a.cost < b.cost; }));
  }
  EXPECT_LT(assignment.cost, CostOf(tangled, target, greedy));
}

#ifdef TFMT_PLUGINS
TEST(AssignFormats, GivesATargetThePlugInFormatThatItPrefers) {
  struct MortonTarget final : Target {
    std::vector<Choice> Choices(const Graph& /*graph*/, const Node& node) const override {
      const Format morton = F("morton(tile=4)");
      return {{{node.inputs.size(), Format()}, Format(), 1e6},
              {{node.inputs.size(), morton}, morton, 1}};
    }
  };
  Must(LoadPlugin(TFMT_PLUGINS "/libmorton.so"));
  const Graph graph = Parsed(R"(
    input %x: f32[10,13] strided
    constant %c: f32[10,13] strided
    %a: f32[10,13] strided = Exp(%x)
    %b: f32[10,13] strided = Mul(%a, %c)
    %d: f32[10,13] strided = Add(%b, %x)
    output y = %d)");
  const Graph optimized = Must(Optimize(graph, MortonTarget()));
  Must(Verify(optimized, MortonTarget()));
  EXPECT_EQ(CountOf(optimized, "Reorder"), 2);
  EXPECT_NE(optimized.ToString().find("constant %c: f32[10,13] \"morton(tile=4)\""),
            std::string::npos);
  EXPECT_TRUE(SameResults(graph, optimized));
}
#endif

}  // namespace
}  // namespace tfmt::graph
