// Targets and passes. A pass takes a copy of its graph, since it runs without the GIL.

#include "python/graph/bindings.h"

namespace tfmt::python {
namespace {

using graph::Choice;
using graph::Graph;

// From a tfmt.graph.Choice.
Choice ToChoice(nb::handle object) {
  if (!nb::hasattr(object, "other_outputs"))
    Raise(PyExc_TypeError, Cat("expected a Choice, not ", TypeName(object)));
  Choice choice = {
      {}, ToFormat(object.attr("output")), nb::cast<double>(nb::float_(object.attr("cost")))};
  for (const nb::handle format : object.attr("inputs"))
    choice.inputs.push_back(format.is_none() ? std::nullopt : std::optional(ToFormat(format)));
  for (const nb::handle format : object.attr("other_outputs"))
    choice.other_outputs.push_back(ToFormat(format));
  return choice;
}

class PythonTarget final : public graph::Target {
 public:
  explicit PythonTarget(nb::handle object)
      : object_(object), mixes_formats_(nb::bool_(object.attr("mixes_formats"))) {
    const nb::object names = object.attr("operators");
    if (nb::isinstance<nb::str>(names) || !nb::try_cast(nb::list(names), operators_))
      Raise(PyExc_TypeError, "a target's operators must be a list of names");
  }

  std::vector<Choice> Choices(const Graph& graph, const graph::Node& node) const override {
    const GilHeld held;
    std::vector<Choice> choices;
    for (const nb::handle choice : Ask("choices", NodeObject(graph, node)))
      choices.push_back(ToChoice(choice));
    return choices;
  }

  double ReorderCost(const Layout& from, const Layout& to) const override {
    const GilHeld held;
    return nb::cast<double>(nb::float_(Ask("reorder_cost", Layout(from), Layout(to))));
  }

  bool CanFuse(const Graph& graph, const graph::Node& fused) const override {
    const GilHeld held;
    return static_cast<bool>(nb::bool_(Ask("can_fuse", NodeObject(graph, fused))));
  }

  bool MixesFormats() const override { return mixes_formats_; }
  std::vector<std::string> Operators() const override { return operators_; }

  absl::StatusOr<std::vector<Layout>> InferResults(const Graph& graph,
                                                   const graph::Node& node) const override {
    const GilHeld held;
    std::vector<Layout> layouts;
    if (!nb::try_cast(Ask("infer_results", NodeObject(graph, node)), layouts))
      Raise(PyExc_TypeError, "infer_results must return a list of layouts");
    return layouts;
  }

 private:
  template <typename... Arguments>
  nb::object Ask(const char* method, Arguments&&... arguments) const {
    nb::object answer = Callable{object_.attr(method)}(std::forward<Arguments>(arguments)...);
    if (answer.is_none() && std::string_view(method) != "can_fuse")
      Raise(PyExc_TypeError, Cat("the target's method ", method, " returned None"));
    return answer;
  }

  nb::handle object_;
  bool mixes_formats_;
  std::vector<std::string> operators_;
};

void BindTargets(nb::module_& module) {
  nb::class_<graph::Target>(module, "BuiltInTarget");  // NOLINT(bugprone-unused-raii)
  module.def("onednn_target", [](int activations) {
    return graph::OneDnnTarget(static_cast<graph::Activations>(activations)).release();
  });
  module.def("image2d_target", [](int64_t pitch_pixels, int64_t width, int64_t height) {
    return Unwrap(graph::Image2DTarget({pitch_pixels, width, height})).release();
  });
  module.def("default_reorder_cost", [](const Layout& from, const Layout& to) {
    return graph::OneDnnTarget()->graph::Target::ReorderCost(from, to);
  });
}

// Any failure of a pass is about the graph, so it is a ValueError.
template <typename Work>
auto RunPass(Work work) {
  const auto run = [&] {
    const GilReleased released;
    return work();
  };
  auto result = run();
  if (!result.ok() && !absl::IsResourceExhausted(StatusOf(result)))
    Raise(PyExc_ValueError, std::string(StatusOf(result).message()));
  return Unwrap(std::move(result));
}

}  // namespace

std::shared_ptr<const graph::Target> ToTarget(nb::handle object) {
  if (const graph::Target* built_in = Held<graph::Target>(object))
    return {std::shared_ptr<void>(), built_in};
  return std::make_shared<PythonTarget>(object);
}

void BindPasses(nb::module_& module) {
  BindTargets(module);
  for (const auto& [name, pass] : {std::pair("fold_constants", &graph::FoldConstants),
                                   {"absorb_transposes", &graph::AbsorbTransposes},
                                   {"fold_batch_norm", &graph::FoldBatchNorm},
                                   {"simplify_reorders", &graph::SimplifyReorders},
                                   {"pack_weights", &graph::PackWeights}}) {
    module.def(name, [pass = pass](const Graph& source) {
      return RunPass([&, own = source] { return pass(own); });
    });
  }
  for (const auto& [name, pass] : {std::pair("optimize", &graph::Optimize),
                                   {"infer_shapes", &graph::InferShapes},
                                   {"fuse_patterns", &graph::FusePatterns},
                                   {"fuse_elementwise", &graph::FuseElementwise}}) {
    module.def(name, [pass = pass](const Graph& source, nb::handle given) {
      return RunPass([&, own = source, target = ToTarget(given)] { return pass(own, *target); });
    });
  }
  module.def("assign_formats", [](const Graph& source, nb::handle given) {
    const graph::Assignment assignment = RunPass(
        [own = source, target = ToTarget(given)] { return graph::AssignFormats(own, *target); });
    nb::list choices;
    for (const Choice& choice : assignment.choices)
      choices.append(nb::make_tuple<nb::rv_policy::copy>(choice.inputs, choice.output, choice.cost,
                                                         choice.other_outputs));
    return nb::make_tuple(choices, assignment.cost, assignment.exact);
  });
  module.def("insert_reorders", [](const Graph& source, nb::handle choices) {
    graph::Assignment assignment;
    for (const nb::handle choice : choices) assignment.choices.push_back(ToChoice(choice));
    return RunPass([&, own = source] { return graph::InsertReorders(own, assignment); });
  });
  module.def("verify", [](const Graph& source, nb::handle given) {
    RunPass([own = source, target = ToTarget(given)] { return graph::Verify(own, *target); });
  });
  module.def("unsupported_operations", &graph::UnsupportedOperations);
  module.def("count_reorders", [](const Graph& source, nb::handle given) {
    const graph::ReorderCount count = graph::CountReorders(Graph(source), *ToTarget(given));
    return ToTuple({count.activations, count.weights, count.bytes});
  });
}

}  // namespace tfmt::python
