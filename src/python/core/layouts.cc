// DType, Format and Layout.

#include <algorithm>
#include <climits>

#include "layout/drawing.h"
#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

// Equal to whatever `convert` takes for the same value, and hashed as its name.
template <typename T, typename Convert, typename Name>
void BindNamedValue(Class<T>& type, const char* class_name, Convert convert, Name name) {
  type.def_prop_ro("name", name)
      .def("__str__", name)
      .def("__repr__",
           [=](const T& self) { return nb::str("tfmt.{}({!r})").format(class_name, name(self)); })
      .def("__hash__", [=](const T& self) { return nb::hash(nb::cast(name(self))); })
      .def("__reduce__",
           [=](const T& self) { return nb::make_tuple(nb::type<T>(), nb::make_tuple(name(self))); })
      .def(
          "__eq__",
          [=](nb::handle self, nb::handle other) {
            try {
              return !other.is_none() && convert(self) == convert(other);
            } catch (const nb::python_error&) {
              return false;
            }
          },
          Any("other"));
}

void BindDType(Module& module) {
  Class<DTypeObject> type(module, "DType");
  BindNamedValue(type, "DType", ToDType,
                 [](const DTypeObject& self) { return DTypeName(self.value); });
  const auto numpy = [](const DTypeObject& self) {
    return NumPyHelper("numpy_dtype")(DTypeName(self.value));
  };
  type.def(
          "__init__",
          [](DTypeObject* self, nb::handle dtype) { new (self) DTypeObject{ToDType(dtype)}; },
          "dtype"_a)
      .def_prop_ro("bit_width", [](const DTypeObject& self) { return BitWidth(self.value); })
      .def_prop_ro("is_float", [](const DTypeObject& self) { return IsFloat(self.value); })
      .def_prop_ro("is_signed", [](const DTypeObject& self) { return IsSigned(self.value); })
      // NumPy takes an object with either of these for a dtype: the first up to 2.3.
      .def_prop_ro("dtype", numpy)
      .def_prop_ro("__numpy_dtype__", numpy);
}

// From an axis, or from (axis, size) or (axis, size, alignment), where the size may be None.
DigitRule ToDigitRule(nb::handle digit) {
  const nb::tuple parts =
      PySequence_Check(digit.ptr()) != 0 ? nb::tuple(digit) : nb::make_tuple(digit);
  if (parts.empty() || parts.size() > 3) {
    Raise(PyExc_ValueError,
          Cat("a digit must be an axis, (axis, size) or (axis, size, alignment), not ",
              nb::repr(digit).c_str()));
  }
  DigitRule rule = {.axis = ToAxis(ToInteger(parts[0]))};
  if (parts.size() > 1 && !parts[1].is_none()) rule.size = ToInteger(parts[1]);
  if (parts.size() > 2) rule.alignment = ToInteger(parts[2]);
  return rule;
}

XorTerm ToXorTerm(nb::handle term) {
  const auto field = [&](const char* name) {
    return static_cast<int>(std::clamp<int64_t>(ToInteger(term.attr(name)), INT_MIN, INT_MAX));
  };
  return {field("bits"), field("source"), field("target")};
}

Format RegisterFormat(const std::string& name, nb::handle digits, const std::string& summary) {
  const nb::object term_type = nb::module_::import_("tfmt._records").attr("XorTerm");
  std::vector<DigitRule> rules;
  std::vector<XorTerm> terms;
  for (const nb::handle digit : digits) {
    if (digit.type().is(term_type)) {
      terms.push_back(ToXorTerm(digit));
    } else if (terms.empty()) {
      rules.push_back(ToDigitRule(digit));
    } else {
      Raise(PyExc_ValueError, "XOR terms apply to the whole offset, so list them after all digits");
    }
  }
  return Register(Unwrap(DigitKind(name, summary, std::move(rules), terms)));
}

void BindFormat(Module& module) {
  Class<Format> type(module, "Format");
  BindNamedValue(type, "Format", ToFormat, [](const Format& self) { return self.name(); });
  type.def(
          "__init__", [](Format* self, nb::handle name) { new (self) Format(ToFormat(name)); },
          "name"_a = "strided")
      .def_prop_ro("kind", [](const Format& self) { return self->kind(); })
      .def_prop_ro("params", [](const Format& self) { return self->params(); })
      .def_prop_ro("rank", [](const Format& self) { return self->rank(); });
  module.def("register_format", RegisterFormat, "name"_a, "digits"_a, "summary"_a = "");
  module.def("format_kinds", [] {
    nb::dict examples;
    for (const FormatKind& kind : FormatKinds()) examples[kind.name.c_str()] = kind.examples;
    return examples;
  });
  module.def(
      "load_plugin",
      [](nb::handle path) {
        const absl::Status status = LoadPlugin(ToPath(path));
        if (!status.ok()) Raise(PyExc_OSError, std::string(status.message()));
      },
      "path"_a);
  module.def(
      "check_format",
      [](nb::handle format) {
        Unlocked([format = ToFormat(format)] { return CheckFormat(format); });
      },
      "format"_a);
}

Layout MakeLayout(nb::handle shape, nb::handle dtype, nb::handle format, nb::handle strides,
                  std::optional<int64_t> offset) {
  Layout layout = Unwrap(Layout::Create(ToDType(dtype), ToDims(shape), ToFormat(format)));
  if (strides.is_none() && !offset) return layout;
  const Dims steps = strides.is_none() ? layout.strides() : ToDims(strides);
  const auto at = [&](int64_t first) {
    return Unwrap(Layout::Create(layout.dtype(), layout.shape(), layout.format(), steps, first));
  };
  return at(offset ? *offset : -at(0).span().low_elem);
}

nb::object Record(const char* type, const nb::tuple& fields) {
  return nb::module_::import_("tfmt._records").attr(type)(*fields);
}

nb::object DigitsOf(const Layout& layout) {
  const IndexMap& map = layout.map();
  if (layout.is_encoded() || (map.swizzle != nullptr && map.xor_terms().empty())) return nb::none();
  nb::list digits;
  for (const Digit& digit : map.digits) {
    digits.append(Record("Digit", nb::make_tuple(digit.axis, digit.size, digit.stride)));
  }
  for (const XorTerm& term : map.xor_terms()) {
    digits.append(Record("XorTerm", nb::make_tuple(term.bits, term.source, term.target)));
  }
  return nb::tuple(digits);
}

nb::tuple WindowsOf(const Layout& layout) {
  nb::list windows;
  for (const Window& window : layout.map().windows) {
    windows.append(Record("Window", nb::make_tuple(window.origin, window.step)));
  }
  return nb::tuple(windows);
}

nb::bytes Serialized(const Layout& layout) {
  const std::string bytes = SerializeLayout(layout);
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace

Format Register(const FormatKind& kind) {
  Unwrap(RegisterFormatKind(kind));
  return Unwrap(ParseFormat(kind.name));
}

void BindLayouts(Module& module) {
  BindDType(module);
  BindFormat(module);
  Class<Layout>(module, "Layout")
      .def(
          "__init__",
          [](Layout* self, nb::handle shape, nb::handle dtype, nb::handle format,
             nb::handle strides, std::optional<int64_t> offset) {
            new (self) Layout(MakeLayout(shape, dtype, format, strides, offset));
          },
          "shape"_a, "dtype"_a = "f32", "format"_a = "strided", Optional("strides"),
          Optional("offset"))
      .def_prop_ro("shape", [](const Layout& self) { return ToTuple(self.shape()); })
      .def_prop_ro("dtype", [](const Layout& self) { return DTypeObject{self.dtype()}; })
      .def_prop_ro("format", &Layout::format)
      .def_prop_ro("strides", [](const Layout& self) { return ToTuple(self.strides()); })
      .def_prop_ro("padded_shape", [](const Layout& self) { return ToTuple(self.padded_shape()); })
      .def_prop_ro("digits", DigitsOf)
      .def_prop_ro("windows", WindowsOf)
      .def_prop_ro("offset", &Layout::offset)
      .def_prop_ro("size_bytes", &Layout::size_bytes)
      .def_prop_ro("is_contiguous", &Layout::is_contiguous)
      .def_prop_ro("is_dense", &Layout::is_dense)
      .def_prop_ro("is_encoded", &Layout::is_encoded)
      .def_prop_ro("owns_padding", &Layout::owns_padding)
      .def_prop_ro("span",
                   [](const Layout& self) {
                     const Span span = self.span();
                     return Record("Span", nb::make_tuple(span.low_elem, span.high_elem,
                                                          span.low_byte, span.high_byte));
                   })
      .def_prop_ro("image",
                   [](const Layout& self) -> nb::object {
                     const absl::StatusOr<ImageGeometry> image = GetImageGeometry(self);
                     if (!image.ok()) return nb::none();
                     return Record("ImageGeometry",
                                   nb::make_tuple(image->axis, image->width, image->height,
                                                  image->row_pitch));
                   })
      .def("collapse", &Layout::Collapse)
      .def(
          "offset_of",
          [](const Layout& self, nb::handle index) {
            return Unwrap(self.OffsetOf(ToDims(index)), About::kIndex);
          },
          "index"_a)
      .def(
          "__eq__", [](const Layout& a, const Layout& b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](const Layout& self) { return nb::hash(nb::cast(self.ToString())); })
      .def("__str__", &Layout::ToString)
      .def("__repr__",
           [](const Layout& self) { return Cat("<tfmt.Layout ", self.ToString(), ">"); })
      .def("_repr_svg_", DrawLayoutAsSvg)
      .def("__getstate__", Serialized)
      .def("__setstate__", [](Layout* self, const nb::bytes& bytes) {
        new (self) Layout(Unwrap(DeserializeLayout({bytes.c_str(), bytes.size()})));
      });
}

}  // namespace tfmt::python
