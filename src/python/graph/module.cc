// The module tfmt._graph. tfmt/graph.py gives it its Python form.

#include <mutex>

#include "python/long_call.h"
#include "tfmt/model.h"
#include "tfmt/passes.h"

namespace tfmt::python {
namespace {

using graph::Graph;

// Python code may share a context between threads, and runs happen without the GIL.
struct LockedContext {
  explicit LockedContext(const graph::Model& shared) : model(shared), context(shared) {}

  // Copies, since Python code keeps results as long as it likes.
  absl::StatusOr<NamedTensors> Run(const NamedTensors& inputs) {
    const std::lock_guard lock(mutex);
    const absl::StatusOr<absl::Span<const Tensor>> results = context.Run(inputs);
    if (!results.ok()) return results.status();
    NamedTensors outputs;
    for (size_t i = 0; i < results->size(); ++i) {
      absl::StatusOr<Tensor> copy = Copy((*results)[i]);
      if (!copy.ok()) return copy.status();
      outputs.emplace_back(model.graph().outputs()[i].first, *std::move(copy));
    }
    return outputs;
  }

  graph::Model model;
  graph::Context context;
  std::mutex mutex;
};

// An unsupported operation is no TypeError.
template <typename Work>
auto OrNotImplemented(Work work, About about = About::kValue) {
  auto result = Unlocked(
      [&] { return absl::StatusOr<std::optional<decltype(work())>>(std::optional(work())); });
  if (absl::IsUnimplemented(result->status()))
    Raise(PyExc_NotImplementedError, std::string(result->status().message()));
  return Unwrap(*std::move(result), about);
}

void BindGraph(nb::module_& module) {
  nb::class_<graph::Target>(module, "Target");  // NOLINT(bugprone-unused-raii)
  module.def("onednn_target", [](int activations) {
    return graph::OneDnnTarget(static_cast<graph::Activations>(activations)).release();
  });
  module.def("image2d_target", [](int64_t pitch_pixels, int64_t width, int64_t height) {
    return Unwrap(graph::Image2DTarget({pitch_pixels, width, height})).release();
  });
  const auto layouts = [](const Graph& self,
                          const std::vector<std::pair<std::string, graph::ValueId>>& values) {
    nb::dict all;
    for (const auto& [name, id] : values) all[nb::cast(name)] = self.value(id).layout;
    return all;
  };
  nb::class_<Graph>(module, "Graph")
      .def("__str__", &Graph::ToString)
      .def("to_dot", &Graph::ToDot)
      .def_prop_ro("outputs", [=](const Graph& self) { return layouts(self, self.outputs()); })
      .def_prop_ro("inputs", [=](const Graph& self) {
        std::vector<std::pair<std::string, graph::ValueId>> inputs;
        for (const graph::ValueId id : self.inputs()) inputs.emplace_back(self.value(id).name, id);
        return layouts(self, inputs);
      });
  module.def("import_onnx", [](nb::handle path, const std::map<std::string, int64_t>& dims) {
    return OrNotImplemented([&, file = ToPath(path)] { return graph::ImportOnnx(file, dims); },
                            About::kFile);
  });
  module.def("optimize", [](const Graph& source, const graph::Target& target) {
    return Unlocked([&] { return graph::Optimize(source, target); });
  });
  module.def("count_reorders", [](const Graph& source, const graph::Target& target) {
    const graph::ReorderCount count = graph::CountReorders(source, target);
    return ToTuple({count.activations, count.weights, count.bytes});
  });
  module.def("save", [](nb::handle path, const Graph& source, const Metadata& metadata) {
    LongCall().Run([&, file = ToPath(path)] { return graph::SaveGraph(file, source, metadata); });
  });
  module.def("load", [](nb::handle path, int checksums, bool map) {
    return Unlocked(
        [&, file = ToPath(path)] {
          return graph::LoadGraph(file, {static_cast<Checksums>(checksums), map});
        },
        About::kFile);
  });
}

void BindModel(nb::module_& module) {
  nb::class_<graph::Model>(module, "Model")
      .def_static("create",
                  [](const Graph& source) {
                    return OrNotImplemented([&] { return graph::Model::Create(source); });
                  })
      .def("repacked", &graph::Model::repacked);
  nb::class_<LockedContext>(module, "Context")
      .def(nb::init<const graph::Model&>())
      .def("run",
           [](LockedContext& self, const NamedTensors& inputs) {
             return OrNotImplemented([&] { return self.Run(inputs); });
           })
      .def("steps", [](LockedContext& self) {
        const GilReleased released;
        const std::lock_guard lock(self.mutex);
        std::vector<std::vector<std::string>> steps;
        for (const graph::Step& step : self.context.steps())
          steps.push_back({step.result, step.op, step.kernel, step.weights_format});
        return steps;
      });
}

}  // namespace
}  // namespace tfmt::python

NB_MODULE(_graph, module) {
  nanobind::module_::import_("tfmt._core");
  tfmt::python::BindGraph(module);
  tfmt::python::BindModel(module);
}
