// Tensor's attributes and copies, and the functions that make one.

#include "convert/converted_archive.h"
#include "python/core/bindings.h"
#include "tfmt/encoding.h"
#include "tfmt/quantize.h"

namespace tfmt::python {
namespace {

Tensor InLayout(const Tensor& tensor, nb::handle format, std::optional<DType> dtype) {
  if (const Layout* layout = Held<Layout>(format)) {
    if (dtype)
      Raise(PyExc_TypeError, "a Layout already has a dtype, so leave out the dtype argument");
    return Unlocked([&] { return To(tensor, *layout); });
  }
  const bool same = !dtype || (*dtype == tensor.dtype() && !tensor.layout().is_encoded());
  if (format.is_none() && same) return tensor;
  return Unlocked([&, own = FormatFor(tensor, format, dtype)] { return To(tensor, own, dtype); });
}

Tensor Converted(const Tensor& tensor, nb::handle format, nb::handle dtype,
                 std::optional<bool> copy) {
  Tensor result = InLayout(tensor, format, ToOptionalDType(dtype));
  const bool shared = result.storage().owner == tensor.storage().owner;
  if (copy == false && !shared) {
    Raise(PyExc_ValueError, Cat(result.layout().ToString(), " needs a copy of ",
                                tensor.layout().ToString(), ", and copy=False forbids it"));
  }
  if (copy == true && shared) result = Unlocked([&] { return Copy(result); });
  return result;
}

// Converted, with a warning if a cast of real numbers destroys them. Casts to the wider floats keep
// enough, and are not slowed down by looking.
Tensor ConvertedWithCare(const Tensor& tensor, nb::handle format, nb::handle dtype,
                         std::optional<bool> copy) {
  Tensor result = Converted(tensor, format, dtype, copy);
  const DType to = result.dtype();
  const bool real = IsFloat(tensor.dtype()) || tensor.quantization() != nullptr;
  if (real && to != DType::kBool && (!IsFloat(to) || BitWidth(to) <= 8)) WarnOfCast(tensor, to);
  return result;
}

Tensor ConvertedOrRequantized(const Tensor& tensor, nb::handle format, nb::handle dtype,
                              std::optional<bool> copy, bool requantize, nb::handle importance) {
  if (!importance.is_none()) {
    if (format.is_none() || copy == false)
      Raise(PyExc_ValueError, "an importance needs an encoding to quantize to, in new memory");
    const Layout* layout = Held<Layout>(format);
    const Format wanted = layout != nullptr ? layout->format() : ToFormat(format);
    const Tensor weights = ToTensor(importance);
    const bool keeps_codes =
        !requantize && (tensor.layout().is_encoded() || tensor.quantization() != nullptr);
    if (keeps_codes) return ConvertedWithCare(tensor, format, dtype, copy);
    return Converted(Unlocked([&] { return Quantize(tensor, wanted, weights); }), format, dtype,
                     {});
  }
  if (!requantize || format.is_none() || copy == false)
    return ConvertedWithCare(tensor, format, dtype, copy);
  const Layout* layout = Held<Layout>(format);
  const Format wanted = layout != nullptr ? layout->format() : ToFormat(format);
  if (!wanted.is_encoded()) return ConvertedWithCare(tensor, format, dtype, copy);
  return Converted(Unlocked([&] { return Requantize(tensor, wanted); }), format, dtype, copy);
}

Tensor Copied(const Tensor& tensor) {
  return Unlocked([&] { return Copy(tensor); });
}

nb::object Item(const Tensor& tensor, const nb::args& index) {
  if (index.empty() && tensor.layout().element_count() != 1) {
    Raise(PyExc_ValueError, Cat("a tensor of shape ", tensor.shape(), " is not one number"));
  }
  const bool flat = index.empty() || (index.size() == 1 && !nb::isinstance<nb::tuple>(index[0]));
  const Dims at =
      index.empty() ? Dims{0} : ToDims(index.size() == 1 ? index[0] : nb::handle(index));
  const auto read = [&]<typename T>(T /*type*/) {
    return nb::cast(
        Unwrap(flat ? GetFlat<T>(tensor, at[0]) : GetElement<T>(tensor, at), About::kIndex));
  };
  if (IsFloat(tensor.dtype()) || tensor.quantization() != nullptr) return read(double{});
  if (tensor.dtype() == DType::kBool) return read(bool{});
  return IsSigned(tensor.dtype()) ? read(int64_t{}) : read(uint64_t{});
}

nb::object OnlyItem(const Tensor& tensor) {
  return Item(tensor, nb::borrow<nb::args>(nb::tuple()));
}

nb::tuple StateOf(const Tensor& self) {
  const Tensor own = Copied(self);
  return nb::make_tuple(own.layout(),
                        nb::bytearray(own.storage().data, own.layout().byte_range().second),
                        own.axis_names(), DTypeObject{own.compute_dtype()},
                        own.quantization() != nullptr ? nb::cast(*own.quantization()) : nb::none());
}

void Restore(Tensor* self, const nb::tuple& state) {
  const Tensor bytes = Unwrap(Tensor::Wrap(nb::cast<const Layout&>(state[0]), ToStorage(state[1])));
  Tensor tensor = Unwrap(Copied(bytes).WithAxisNames(nb::cast<std::string>(state[2])));
  if (ToDType(state[3]) != tensor.dtype()) tensor = tensor.WithComputeDType(ToDType(state[3]));
  if (!state[4].is_none())
    tensor = Unwrap(tensor.WithQuantization(nb::cast<const Quantization&>(state[4])));
  new (self) Tensor(std::move(tensor));
}

Layout LayoutOf(nb::handle shape, nb::handle dtype, nb::handle format) {
  if (nb::isinstance<Layout>(shape)) return *Held<Layout>(shape);
  return Unwrap(Layout::Create(ToDType(dtype), ToDims(shape), ToFormat(format)));
}

Tensor FromDLPackAsAsked(nb::handle object, nb::handle device, std::optional<bool> copy) {
  const nb::dict requests;
  if (!device.is_none()) {
    if (std::string_view(nb::str(device).c_str()) != "cpu")
      Raise(PyExc_ValueError, "device must be 'cpu'");
    requests["dl_device"] = nb::make_tuple(kCpuDevice, 0);
  }
  if (copy == false) requests["copy"] = false;
  const Tensor tensor =
      FromDLPackObject(object, copy == false ? Copying::kNever : Copying::kIfNeeded, requests);
  return copy == true ? Copied(tensor) : tensor;
}

void BindMakers(Module& module) {
  module.def(
      "asarray",
      [](nb::handle object, nb::handle dtype, nb::handle format, std::optional<bool> copy) {
        if (nb::isinstance<Tensor>(object) && dtype.is_none() && format.is_none() && copy != true)
          return nb::borrow(object);
        const Copying copying = copy == false ? Copying::kNever : Copying::kIfNeeded;
        const bool listed = (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) &&
                            !dtype.is_none() && copy != false;
        const nb::object source = listed
                                      ? NumPyHelper("listed_for")(object, DTypeName(ToDType(dtype)))
                                      : nb::borrow(object);
        return nb::cast(ConvertedWithCare(ToTensor(source, copying), format, dtype, copy));
      },
      "object"_a, Optional("dtype"), Optional("format"), nb::kw_only(), Optional("copy"));
  module.def("from_dlpack", FromDLPackAsAsked, "object"_a, nb::kw_only(), Optional("device"),
             Optional("copy"));
  module.def(
      "frombuffer",
      [](nb::handle buffer, nb::handle shape, nb::handle dtype, nb::handle format,
         nb::handle strides, nb::handle offset) {
        const nb::object layout = nb::isinstance<Layout>(shape)
                                      ? nb::borrow(shape)
                                      : nb::type<Layout>()(shape, dtype, format, strides, offset);
        return Unwrap(Tensor::Wrap(nb::cast<const Layout&>(layout), ToStorage(buffer)));
      },
      "buffer"_a, "shape"_a, "dtype"_a = "f32", "format"_a = "strided", Optional("strides"),
      Optional("offset"));
  for (const auto& [name, make] : {std::pair("empty", &Tensor::Empty), {"zeros", &Tensor::Zeros}}) {
    module.def(
        name,
        [make = make](nb::handle shape, nb::handle dtype, nb::handle format) {
          return Unlocked([&, layout = LayoutOf(shape, dtype, format)] { return make(layout); });
        },
        "shape"_a, "dtype"_a = "f32", "format"_a = "strided");
  }
  module.def(
      "full",
      [](nb::handle shape, nb::handle value, nb::handle dtype, nb::handle format) {
        Tensor out = Unwrap(Tensor::Empty(LayoutOf(shape, dtype, format)));
        Unlocked([&, fill = ToExpr(value)] { return Fill(out, fill); });
        return out;
      },
      "shape"_a, "value"_a, "dtype"_a = "f32", "format"_a = "strided");
}

// A method whose body is the function `helper` of tfmt._numpy.
void Delegate(TensorClass& tensor, const char* name, const char* helper) {
  tensor.def(name, [helper](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
    return NumPyHelper(helper)(self, *args, **kwargs);
  });
}

}  // namespace

void WarnOfCast(const Tensor& source, DType dtype) {
  if (source.dtype() != dtype) Warn(Unlocked([&] { return CastWarnings(source, dtype); }));
}

Format FormatFor(const Tensor& tensor, nb::handle format, std::optional<DType> dtype) {
  if (!format.is_none()) return ToFormat(format);
  const bool fits =
      Layout::Create(dtype.value_or(tensor.dtype()), tensor.shape(), tensor.format()).ok();
  return fits && !tensor.layout().is_encoded() ? tensor.format() : Format();
}

TensorClass BindTensor(Module& module) {
  TensorClass tensor(module, "Tensor", nb::type_slots(BufferSlots()), nb::is_weak_referenceable());
  tensor.def_prop_ro("layout", [](const Tensor& self) { return self.layout(); })
      .def_prop_ro("shape", [](const Tensor& self) { return ToTuple(self.shape()); })
      .def_prop_ro("dtype", [](const Tensor& self) { return DTypeObject{self.dtype()}; })
      .def_prop_ro("format", &Tensor::format)
      .def_prop_ro("ndim", &Tensor::rank)
      .def_prop_ro("size", [](const Tensor& self) { return self.layout().element_count(); })
      .def_prop_ro("nbytes", [](const Tensor& self) { return self.layout().size_bytes(); })
      .def_prop_ro("strides", [](const Tensor& self) { return ToTuple(self.layout().strides()); })
      .def_prop_ro("writable", [](const Tensor& self) { return self.storage().writable; })
      .def_prop_ro("axis_names", &Tensor::axis_names)
      .def(
          "with_axis_names",
          [](const Tensor& self, std::string_view names) {
            return Unwrap(self.WithAxisNames(names));
          },
          "names"_a)
      .def_prop_ro("compute_dtype",
                   [](const Tensor& self) { return DTypeObject{self.compute_dtype()}; })
      .def(
          "with_compute_dtype",
          [](const Tensor& self, nb::handle dtype) {
            return self.WithComputeDType(ToDType(dtype));
          },
          "dtype"_a)
      .def("to", ConvertedOrRequantized, Optional("format"), Optional("dtype"), nb::kw_only(),
           Optional("copy"), "requantize"_a = false, Optional("importance"))
      .def(
          "astype",
          [](const Tensor& self, nb::handle dtype, bool copy) {
            return ConvertedWithCare(self, nb::none(), dtype,
                                     copy ? std::optional(true) : std::nullopt);
          },
          "dtype"_a, nb::kw_only(), "copy"_a = true)
      .def("copy", Copied)
      .def("__copy__", Copied)
      .def("__deepcopy__", [](const Tensor& self, nb::handle /*memo*/) { return Copied(self); })
      .def("__getstate__", StateOf)
      .def("__setstate__", Restore)
      .def("item", Item)
      .def("__bool__", [](const Tensor& self) { return nb::bool_(OnlyItem(self)); })
      .def("__int__", [](const Tensor& self) { return nb::int_(OnlyItem(self)); })
      .def("__float__", [](const Tensor& self) { return nb::float_(OnlyItem(self)); })
      .def("__len__",
           [](const Tensor& self) {
             if (self.rank() == 0) Raise(PyExc_TypeError, "a 0-d tensor has no length");
             return self.shape()[0];
           })
      .def_prop_rw(
          "flat", [](nb::handle self) { return NumPyHelper("Flat")(self); },
          [](nb::handle self, nb::handle value) {
            NumPyHelper("Flat")(self)[nb::ellipsis()] = value;
          });
  for (const auto& [name, helper] : {std::pair("__repr__", "describe"),
                                     {"__str__", "values_text"},
                                     {"__iter__", "rows"},
                                     {"__contains__", "contains"},
                                     {"__format__", "formatted"},
                                     {"__index__", "as_index"},
                                     {"__getattr__", "ndarray_attribute"},
                                     {"__array_ufunc__", "apply_ufunc"}}) {
    Delegate(tensor, name, helper);
  }
  BindMakers(module);
  return tensor;
}

}  // namespace tfmt::python
