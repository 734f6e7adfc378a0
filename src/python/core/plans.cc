// Prepared plans.

#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

Plan MakePlan(nb::handle source, nb::handle destination) {
  const Layout* from = Held<Layout>(source);
  const Layout* to = Held<Layout>(destination);
  if ((from == nullptr) != (to == nullptr)) {
    Raise(PyExc_TypeError, Cat("a Plan takes two Layouts, or an Expr or a tensor and the tensor to "
                               "write, not ",
                               TypeName(source), " and ", TypeName(destination)));
  }
  if (from != nullptr) return Unlocked([&] { return Plan::Create(*from, *to); });
  return Unlocked([values = ToExpr(source), out = ToTensor(destination, Copying::kNever)] {
    return Plan::Create(values, out);
  });
}

nb::object RunPlan(const Plan& plan, const nb::args& inputs, nb::handle out) {
  absl::InlinedVector<Tensor, 2> tensors;
  for (const nb::handle input : inputs) tensors.push_back(ToTensor(input));
  Unlocked([&, into = ToTensor(out, Copying::kNever)] { return plan.Run(tensors, into); });
  return nb::borrow(out);
}

}  // namespace

void BindPlans(Module& module) {
  Class<Plan>(module, "Plan")
      .def(
          "__init__",
          [](Plan* self, nb::handle source, nb::handle destination) {
            new (self) Plan(MakePlan(source, destination));
          },
          "source"_a, "destination"_a)
      .def("run", RunPlan, "inputs"_a, "out"_a)
      .def_prop_ro("estimated_cycles", &Plan::EstimatedCycles)
      .def("__str__", &Plan::ToString);
}

}  // namespace tfmt::python
