// Targets and passes. A pass takes a copy of its graph, since it runs without the GIL.

#include "python/graph/bindings.h"

namespace tfmt::python {
namespace {

using graph::Choice;
using graph::Graph;

// The rewrite of a Choice. The passes copy and destroy it without the GIL.
class PythonRewrite {
 public:
  explicit PythonRewrite(nb::object function)
      : function_(new Callable{std::move(function)}, [](const Callable* own) {
          const GilHeld held;
          delete own;
        }) {}

  const nb::object& function() const { return function_->function; }

  absl::StatusOr<graph::Constants> operator()(const graph::Constants& given) const {
    const GilHeld held;
    const nb::object answer = (*function_)(graph::Constants(given));
    if (!nb::isinstance<nb::list>(answer) && !nb::isinstance<nb::tuple>(answer))
      Raise(PyExc_TypeError, Cat("a rewrite must return a list with one entry for each input, not ",
                                 TypeName(answer)));
    graph::Constants made;
    for (const nb::handle entry : answer)
      made.push_back(entry.is_none() ? std::nullopt : std::optional(ToTensor(entry)));
    return made;
  }

 private:
  std::shared_ptr<const Callable> function_;
};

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
  const nb::object fields = object.attr("fields");
  if (!fields.is_none() && !nb::try_cast(fields, choice.fields))
    Raise(PyExc_TypeError,
          "a choice's fields must map each field's name to the number of an input");
  if (nb::object rewrite = object.attr("rewrite"); !rewrite.is_none())
    choice.rewrite = PythonRewrite(std::move(rewrite));
  if (!nb::try_cast(object.attr("op"), choice.op))
    Raise(PyExc_TypeError, "a choice's op must be a name");
  return choice;
}

// The arguments of a tfmt.graph.Choice.
nb::tuple FromChoice(const Choice& choice) {
  const auto* rewrite = choice.rewrite.target<PythonRewrite>();
  return nb::make_tuple<nb::rv_policy::copy>(
      choice.inputs, choice.output, choice.cost, choice.other_outputs,
      choice.fields.empty() ? nb::none() : nb::cast(choice.fields),
      rewrite != nullptr ? rewrite->function() : nb::object(nb::none()), choice.op);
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
    return Agrees("can_fuse", graph, fused);
  }

  bool HasIntegerKernel(const Graph& graph, const graph::Node& node) const override {
    const GilHeld held;
    return Agrees("has_integer_kernel", graph, node);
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
  bool Agrees(const char* method, const Graph& graph, const graph::Node& node) const {
    return static_cast<bool>(nb::bool_(Callable{object_.attr(method)}(NodeObject(graph, node))));
  }

  template <typename... Arguments>
  nb::object Ask(const char* method, Arguments&&... arguments) const {
    nb::object answer = Callable{object_.attr(method)}(std::forward<Arguments>(arguments)...);
    if (answer.is_none())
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
                                   {"fold_quantization", &graph::FoldQuantization},
                                   {"fuse_elementwise", &graph::FuseElementwise}}) {
    module.def(name, [pass = pass](const Graph& source, nb::handle given) {
      return RunPass([&, own = source, target = ToTarget(given)] { return pass(own, *target); });
    });
  }
  module.def("assign_formats", [](const Graph& source, nb::handle given) {
    const graph::Assignment assignment = RunPass(
        [own = source, target = ToTarget(given)] { return graph::AssignFormats(own, *target); });
    nb::list choices;
    for (const Choice& choice : assignment.choices) choices.append(FromChoice(choice));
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
