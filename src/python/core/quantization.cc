// Quantization, and choosing it.

#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

QuantizeOptions OptionsOf(std::optional<int> axis, std::optional<int64_t> group_size,
                          std::string_view scale, nb::handle scale_dtype) {
  QuantizeOptions options = {
      .axis = axis, .group_size = group_size, .scale_dtype = ToDType(scale_dtype)};
  if (scale == "asymmetric") {
    options.scale = ScaleRule::kAsymmetric;
  } else if (scale == "power_of_two") {
    options.scale = ScaleRule::kPowerOfTwo;
  } else if (scale != "symmetric") {
    Raise(PyExc_ValueError,
          Cat("scale must be 'symmetric', 'asymmetric' or 'power_of_two', not ", Quoted(scale)));
  }
  return options;
}

Quantization MakeQuantization(nb::handle scales, nb::handle zero_points,
                              std::optional<int> group_axis, std::optional<int64_t> group_size,
                              Window window = {}) {
  if (group_axis.has_value() != group_size.has_value())
    Raise(PyExc_ValueError, "groups need both group_axis and group_size");
  Quantization quantization = {ToTensor(scales)};
  if (!zero_points.is_none()) quantization.zero_points = ToTensor(zero_points);
  if (group_axis) quantization.groups = {*group_axis, *group_size, window};
  return quantization;
}

std::string QuantizationText(const Quantization& self) {
  const Window window = self.groups.value_or(Groups()).window;
  return Cat(
      "<tfmt.Quantization: scales ", self.scales.shape(), self.zero_points ? ", zero points" : "",
      self.groups ? Cat(", groups of ", self.groups->size, " along axis ", self.groups->axis) : "",
      window == Window() ? "" : Cat(" from origin ", window.origin, " in steps of ", window.step),
      ">");
}

nb::tuple QuantizationState(const Quantization& self) {
  const Groups groups = self.groups.value_or(Groups{0, 0});
  return nb::make_tuple(
      self.scales, self.zero_points,
      ToTuple({groups.axis, groups.size, groups.window.origin, groups.window.step}));
}

void RestoreQuantization(Quantization* self, const nb::tuple& state) {
  Quantization quantization = MakeQuantization(state[0], state[1], {}, {});
  Dims groups = ToDims(state[2]);
  groups.resize(4);
  if (groups[1] != 0)
    quantization.groups = {static_cast<int>(groups[0]), groups[1], {groups[2], groups[3]}};
  new (self) Quantization(std::move(quantization));
}

}  // namespace

void BindQuantization(Module& module, TensorClass& tensor) {
  Class<Quantization>(module, "Quantization")
      .def(
          "__init__",
          [](Quantization* self, nb::handle scales, nb::handle zero_points,
             std::optional<int> group_axis, std::optional<int64_t> group_size, int64_t group_origin,
             int64_t group_step) {
            new (self) Quantization(MakeQuantization(scales, zero_points, group_axis, group_size,
                                                     {group_origin, group_step}));
          },
          "scales"_a, Optional("zero_points"), nb::kw_only(), Optional("group_axis"),
          Optional("group_size"), "group_origin"_a = 0, "group_step"_a = 1)
      .def_prop_ro("scales", [](const Quantization& self) { return self.scales; })
      .def_prop_ro("zero_points", [](const Quantization& self) { return self.zero_points; })
      .def_prop_ro("group_axis",
                   [](const Quantization& self) {
                     return self.groups ? std::optional(self.groups->axis) : std::nullopt;
                   })
      .def_prop_ro("group_size",
                   [](const Quantization& self) {
                     return self.groups ? std::optional(self.groups->size) : std::nullopt;
                   })
      .def_prop_ro(
          "group_origin",
          [](const Quantization& self) { return self.groups.value_or(Groups()).window.origin; })
      .def_prop_ro(
          "group_step",
          [](const Quantization& self) { return self.groups.value_or(Groups()).window.step; })
      .def("__repr__", QuantizationText)
      .def("__getstate__", QuantizationState)
      .def("__setstate__", RestoreQuantization);
  tensor
      .def_prop_ro("quantization",
                   [](const Tensor& self) {
                     return self.quantization() != nullptr ? std::optional(*self.quantization())
                                                           : std::nullopt;
                   })
      .def(
          "with_quantization",
          [](const Tensor& self, const Quantization* quantization) {
            return quantization == nullptr ? self.WithoutQuantization()
                                           : Unwrap(self.WithQuantization(*quantization));
          },
          Any("quantization"));
  module.def(
      "choose_quantization",
      [](nb::handle x, nb::handle dtype, std::optional<int> axis, std::optional<int64_t> group_size,
         std::string_view scale, nb::handle scale_dtype) {
        return Unlocked(
            [source = ToTensor(x), type = ToDType(dtype),
             options = OptionsOf(axis, group_size, scale, scale_dtype)] {
              return ChooseQuantization(source, type, options);
            },
            About::kAxis);
      },
      "x"_a, "dtype"_a, nb::kw_only(), Optional("axis"), Optional("group_size"),
      "scale"_a = "symmetric", "scale_dtype"_a = "f32");
  module.def(
      "quantize",
      [](nb::handle x, nb::handle dtype, nb::handle format, std::optional<int> axis,
         std::optional<int64_t> group_size, std::string_view scale, nb::handle scale_dtype) {
        const Tensor source = ToTensor(x);
        const DType type = ToDType(dtype);
        return Unlocked(
            [&, wanted = FormatFor(source, format, type),
             options = OptionsOf(axis, group_size, scale, scale_dtype)] {
              return Quantize(source, wanted, type, options);
            },
            About::kAxis);
      },
      "x"_a, "dtype"_a, nb::kw_only(), Optional("format"), Optional("axis"), Optional("group_size"),
      "scale"_a = "symmetric", "scale_dtype"_a = "f32");
}

}  // namespace tfmt::python
