#include "python/core/bindings.h"

NB_MODULE(_core, bare_module) {
  using namespace tfmt;
  using namespace tfmt::python;
  Module module(std::move(bare_module));
  // Other libraries' arrays may hold tensors until after the interpreter is gone.
  nb::set_leak_warnings(false);
  module.attr("__version__") = TFMT_VERSION;
  module.attr("DamagedFileError") = nb::steal(PyErr_NewExceptionWithDoc(
      "tfmt.DamagedFileError", Docstring("DamagedFileError"),
      nb::make_tuple(nb::handle(PyExc_OSError), nb::handle(PyExc_ValueError)).ptr(), nullptr));

  BindLayouts(module);
  TensorClass tensor = BindTensor(module);
  BindExport(tensor);
  BindViews(module, tensor);
  BindMath(module, tensor);
  BindReductions(module, tensor);
  BindQuantization(module, tensor);
  BindEncodings(module, tensor);
  BindLearning(module);
  BindPlans(module);
  BindFiles(module);
  BindRemoteInputs(module);
  BindConversions(module);
  BindDerived(module);

  module.def("thread_count", ThreadCount);
  module.def("set_thread_count", SetThreadCount, "threads"_a);
  module.def("simd_targets", SimdTargets);
  module.def("simd_target", SimdTarget);
  module.def(
      "set_simd_target", [](std::string_view target) { Unwrap(SetSimdTarget(target)); },
      "target"_a);
}
