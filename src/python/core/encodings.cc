// Encodings, their fields and planes, and joining tensors.

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "tfmt/concatenate.h"
#include "tfmt/plugin.h"

namespace tfmt::python {
namespace {

Format RegisterEncoding(const std::string& name, const std::string& description,
                        const std::string& summary) {
  const FormatKind kind = EncodedKind(name, summary, description);
  Unwrap(kind.factory({}).status());
  return Register(kind);
}

nb::object InfoOf(const Format& format) {
  if (!format.is_encoded()) return nb::none();
  const EncodingInfo info = Unwrap(DescribeEncoding(format));
  return nb::module_::import_("tfmt._records")
      .attr("Encoding")(info.description, nb::tuple(nb::cast(info.planes)),
                        nb::tuple(nb::cast(info.fields)), ToTuple(info.block_shape));
}

Tensor JoinPlanes(nb::handle planes, nb::handle shape, nb::handle format) {
  std::map<std::string, Tensor> arrays;
  for (const nb::handle name : planes)
    arrays.emplace(nb::cast<std::string>(name), ToTensor(nb::object(planes[name])));
  return Unlocked(
      [&, dims = ToDims(shape), own = ToFormat(format)] { return FromPlanes(own, dims, arrays); });
}

}  // namespace

void BindEncodings(Module& module, TensorClass& tensor) {
  nb::borrow<nb::class_<Format>>(nb::type<Format>())
      .def_prop_ro("encoding", InfoOf, Docstring("Format.encoding"));
  module.def("register_encoding", RegisterEncoding, "name"_a, "description"_a, "summary"_a = "");
  module.def("define_encoding", [](nb::handle path) { Unwrap(DefineEncoding(ToPath(path))); });
  module.def("from_planes", JoinPlanes, "planes"_a, "shape"_a, "format"_a);
  tensor
      .def(
          "field",
          [](const Tensor& self, std::string_view name) {
            return Unlocked([&] { return GetField(self, name); });
          },
          "name"_a)
      .def(
          "set_field",
          [](const Tensor& self, std::string_view name, nb::handle values) {
            Unlocked([&, numbers = ToTensor(values)] { return SetField(self, name, numbers); });
          },
          "name"_a, "values"_a)
      .def(
          "plane",
          [](const Tensor& self, std::string_view name) { return Unwrap(GetPlane(self, name)); },
          "name"_a);
  module.def(
      "concatenate",
      [](nb::handle tensors, int axis) {
        std::vector<Tensor> all;
        for (const nb::handle each : tensors) all.push_back(ToTensor(each));
        return Unlocked([&] { return Concatenate(all, axis); }, About::kAxis);
      },
      "tensors"_a, "axis"_a = 0);
  module.def(
      "take",
      [](nb::handle x, nb::handle indices, int axis) {
        return Unlocked(
            [&, source = ToTensor(x), all = ToDims(indices)] { return Take(source, all, axis); },
            About::kIndex);
      },
      "x"_a, "indices"_a, "axis"_a = 0);
}

}  // namespace tfmt::python
