// Reductions and comparisons by value.

#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

using Reduction = absl::StatusOr<Tensor> (*)(const Expr&, const ReduceOptions&);

constexpr std::pair<const char*, Reduction> kReductions[] = {
    {"sum", Sum}, {"mean", Mean}, {"min", Min}, {"max", Max}};

nb::object Reduce(Reduction reduction, nb::handle x, nb::handle axis, nb::handle keepdims) {
  ReduceOptions options = {.keepdims = static_cast<bool>(nb::bool_(keepdims))};
  if (!axis.is_none()) {
    options.axes.emplace();
    for (const int64_t each : ToDims(axis)) options.axes->push_back(ToAxis(each));
  }
  return ScalarOrTensor(
      Unlocked([&, values = ToExpr(x)] { return reduction(values, options); }, About::kAxis));
}

}  // namespace

void BindReductions(Module& module, TensorClass& tensor) {
  for (const auto& [name, reduction] : kReductions) {
    module.def(
        name,
        [reduction = reduction](nb::handle x, nb::handle axis, nb::handle keepdims) {
          return Reduce(reduction, x, axis, keepdims);
        },
        "x"_a, Optional("axis"), "keepdims"_a = false);
    // np.sum(tensor) calls the method, with NumPy's other arguments.
    tensor.def(
        name,
        [name = name, reduction = reduction](nb::handle self, nb::handle axis, nb::handle keepdims,
                                             const nb::kwargs& others) {
          for (const auto [key, value] : others) {
            if (!value.is_none())
              return NumPyHelper("reduce")(self, name, "axis"_a = axis, "keepdims"_a = keepdims,
                                           **others);
          }
          return Reduce(reduction, self, axis, keepdims);
        },
        Optional("axis"), "keepdims"_a = false, "others"_a);
  }
  module.def(
      "array_equal",
      [](nb::handle a, nb::handle b, bool equal_nan) {
        return Unlocked(
            [&, x = ToTensor(a), y = ToTensor(b)] { return AllEqual(x, y, equal_nan); });
      },
      "a"_a, "b"_a, "equal_nan"_a = false);
  module.def(
      "allclose",
      [](nb::handle a, nb::handle b, double rtol, double atol, bool equal_nan) {
        return Unlocked([&, x = ToExpr(a), y = ToExpr(b)] {
          return AllClose(x, y, {rtol, atol, equal_nan});
        });
      },
      "a"_a, "b"_a, "rtol"_a = Tolerance().relative, "atol"_a = Tolerance().absolute,
      "equal_nan"_a = false);
}

}  // namespace tfmt::python
