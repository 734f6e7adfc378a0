// The module tfmt._graph. tfmt/graph.py gives it its Python form.

#include <mutex>

#include "python/graph/bindings.h"
#include "python/long_call.h"
#include "tfmt/model.h"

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

void BindFiles(nb::module_& module) {
  module.def("import_onnx", [](nb::handle path, const std::map<std::string, int64_t>& dims,
                               nb::handle given, bool fixed) {
    return OrNotImplemented(
        [&, file = ToPath(path), target = ToTarget(given)] {
          return graph::ImportOnnx(file, dims, *target,
                                   fixed ? graph::Shapes::kFixed : graph::Shapes::kSymbolic);
        },
        About::kFile);
  });
  module.def("save", [](nb::handle path, const Graph& source, const Metadata& metadata) {
    LongCall().Run(
        [&, file = ToPath(path), own = source] { return graph::SaveGraph(file, own, metadata); });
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
                    return OrNotImplemented([own = source] { return graph::Model::Create(own); });
                  })
      .def_static("open",
                  [](nb::handle path) {
                    return OrNotImplemented(
                        [file = ToPath(path)] { return graph::Model::Open(file); }, About::kFile);
                  })
      .def("graph", [](const graph::Model& self) { return Graph(self.graph()); })
      .def("input_names",
           [](const graph::Model& self) {
             std::vector<std::string> names;
             for (const graph::ValueId id : self.graph().inputs())
               names.push_back(self.graph().value(id).name);
             return names;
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
  tfmt::python::BindPasses(module);
  tfmt::python::BindFiles(module);
  tfmt::python::BindModel(module);
}
