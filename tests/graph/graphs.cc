#include "graphs.h"

#include <algorithm>

namespace tfmt::graph {
namespace {

class GraphDrawer {
 public:
  explicit GraphDrawer(Random& random) : random_(random) {
    const Dims shape = {random.Between(1, 2), random.Pick({3, 8, 12}), 5, random.Between(4, 6)};
    live_ = {Must(graph_.AddInput("x", L(kF32, shape), {"n", "", "", ""}))};
  }

  Graph Draw(int nodes) && {
    while (std::ssize(graph_.nodes()) < nodes)
      live_.push_back(Next(random_.OneIn(4) ? random_.Pick(live_) : live_.back()));
    Must(graph_.AddOutput("last", live_.back()));
    Must(graph_.AddOutput("other", random_.Pick(live_)));
    return std::move(graph_);
  }

 private:
  Dims ShapeOf(ValueId id) const { return graph_.value(id).layout->map().shape; }
  ValueId Constant(DimSpan shape) { return Must(graph_.AddConstant("c", Noise(random_, shape))); }
  ValueId Add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {},
              Format format = {}) {
    return Must(graph_.Add(op, std::move(inputs), std::move(attributes), {{}, format}));
  }

  ValueId Alike(ValueId x) {
    std::vector<ValueId> alike;
    std::copy_if(live_.begin(), live_.end(), std::back_inserter(alike),
                 [&](ValueId id) { return ShapeOf(id) == ShapeOf(x); });
    return random_.Pick(alike);
  }

  ValueId Conv(ValueId x, int64_t channels) {
    const int64_t k = random_.Pick({1, 3});
    const int64_t out = random_.OneIn(2) ? channels : random_.Pick({5, 8, 16});
    const bool depthwise = out == channels && random_.OneIn(3);
    std::vector<ValueId> inputs = {
        x, depthwise ? Constant({out, 1, 1, k, k}) : Constant({out, channels, k, k})};
    if (random_.OneIn(2)) inputs.push_back(Constant({out}));
    return Add("Conv", inputs, {{"pads", Dims(4, k / 2)}});
  }

  ValueId Next(ValueId x) {
    const Dims shape = ShapeOf(x);
    const auto binary = [&](ValueId other) {
      return Add(random_.Pick({"Add", "Add", "Sub", "Mul", "Max"}),
                 random_.OneIn(3) ? std::vector{other, x} : std::vector{x, other});
    };
    switch (random_.Between(0, 12)) {
      case 0:
      case 1:
      case 2:
        return Conv(x, shape[1]);
      case 3:
        return Add(random_.Pick({"Relu", "Tanh", "Sigmoid", "HardSwish", "Neg"}), {x});
      case 4:
      case 5:
        return binary(Alike(x));
      case 6:
        return binary(
            Add("Abs", {Constant(random_.Pick<Dims>({{shape[1], 1, 1}, {}, {shape[3]}}))}));
      case 7:
        return Add("Transpose", {x}, {{"perm", random_.Pick<Dims>({{0, 2, 3, 1}, {0, 3, 1, 2}})}});
      case 8:
        return Add("Concat", {x, Alike(x)}, {{"axis", Dims{random_.Between(1, 2)}}});
      case 9:
        return Add(random_.Pick({"MaxPool", "AveragePool"}), {x},
                   {{"kernel_shape", Dims{3, 3}}, {"pads", Dims(4, 1)}});
      case 10:
        return Add("Pad", {x}, {{"pads", Dims{0, random_.Between(0, 1), 1, 0, 0, 0, 0, 1}}});
      case 11:
        return Add("Mul",
                   {x, Add("ReduceMean", {x}, {{"axes", random_.Pick<Dims>({{2, 3}, {1, 2}})}})});
      default:
        const ValueId wide = Add("Reorder", {x}, {{"to", random_.Pick({"f32", "f64"})}},
                                 F(random_.Pick({"nhwc", "nChw8c", "nChw4c"})));
        return Add("Reorder", {wide}, {{"to", "f32"}});
    }
  }

  Random& random_;
  Graph graph_;
  std::vector<ValueId> live_;
};

}  // namespace

Tensor Noise(Random& random, DimSpan shape) {
  Tensor tensor = Must(Tensor::Empty(L(kF32, shape)));
  std::generate_n(static_cast<float*>(tensor.data()), tensor.layout().element_count(),
                  [&] { return static_cast<float>(random.Between(-1000, 1000)) / 1000; });
  return tensor;
}

Graph Parsed(std::string_view text) {
  Random random(1);
  return Must(ParseGraph(Cat("tfmt graph 1\n", text), [&](const std::string& name) {
    const size_t open = text.find('[', text.find(Cat("constant %", name, ":"))) + 1;
    Dims shape;
    for (const std::string_view extent :
         SplitText(text.substr(open, text.find(']', open) - open), ',')) {
      if (!extent.empty()) shape.push_back(*ParseInteger(extent));
    }
    return Noise(random, shape);
  }));
}

Graph RandomGraph(Random& random, int nodes) { return GraphDrawer(random).Draw(nodes); }

NamedTensors NoiseFor(const Graph& graph) {
  Random random(2);
  NamedTensors inputs;
  for (const ValueId id : graph.inputs())
    inputs.emplace_back(graph.value(id).name, Noise(random, graph.value(id).layout->shape()));
  return inputs;
}

std::vector<Tensor> ResultsOf(const Graph& graph, const NamedTensors& inputs) {
  Context context(Must(Model::Create(graph)));
  const absl::Span<const Tensor> results = Must(context.Run(inputs));
  return {results.begin(), results.end()};
}

testing::AssertionResult SameResults(const Graph& a, const Graph& b) {
  const std::vector<Tensor> expected = ResultsOf(a, NoiseFor(a));
  const std::vector<Tensor> actual = ResultsOf(b, NoiseFor(a));
  for (size_t i = 0; i < expected.size(); ++i) {
    const double largest = Must(GetElement<double>(Must(Max(Abs(expected[i]))), {}));
    if (actual.at(i).shape() != expected[i].shape() ||
        !Must(AllClose(actual[i], expected[i], {0, 1e-4 * (largest + 1)}))) {
      return testing::AssertionFailure() << "output " << i << " differs:\n"
                                         << a.ToString() << b.ToString();
    }
  }
  return testing::AssertionSuccess();
}

int CountOf(const Graph& graph, std::string_view op) {
  return static_cast<int>(std::count_if(graph.nodes().begin(), graph.nodes().end(),
                                        [&](const Node& node) { return node.op == op; }));
}

}  // namespace tfmt::graph
