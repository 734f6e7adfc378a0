// Indexing, assignment and the other views.

#include <algorithm>
#include <numeric>

#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

// NumPy takes bools and arrays for advanced indices, though they may have __index__.
bool IsInteger(nb::handle item) {
  return PyIndex_Check(item.ptr()) != 0 && !PyBool_Check(item.ptr()) &&
         PySequence_Check(item.ptr()) == 0;
}

struct Indexed {
  Tensor view;
  bool is_element;
};

// Nothing if `key` has an advanced index.
std::optional<Indexed> BasicIndex(const Tensor& tensor, nb::handle key) {
  const nb::tuple items =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int used = 0;
  int ellipses = 0;
  for (const nb::handle item : items) {
    const bool takes_axis = PySlice_Check(item.ptr()) || IsInteger(item);
    if (!takes_axis && !item.is_none() && item.ptr() != Py_Ellipsis) return std::nullopt;
    used += takes_axis ? 1 : 0;
    ellipses += item.ptr() == Py_Ellipsis ? 1 : 0;
  }
  if (ellipses > 1) Raise(PyExc_IndexError, "an index can have only one ellipsis");
  if (used > tensor.rank())
    Raise(PyExc_IndexError, Cat("too many indices: ", used, " for shape ", tensor.shape()));
  Tensor view = tensor;
  int axis = 0;
  for (const nb::handle item : items) {
    if (item.is_none()) {
      view = Unwrap(Unsqueeze(view, axis++), About::kIndex);
    } else if (item.ptr() == Py_Ellipsis) {
      axis += tensor.rank() - used;
    } else if (PySlice_Check(item.ptr())) {
      Py_ssize_t start = 0;
      Py_ssize_t stop = 0;
      Py_ssize_t step = 1;
      if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
      view = Unwrap(Slice(view, axis++, start, stop, step));
    } else {
      view = Unwrap(Select(view, axis, ToInteger(item)), About::kIndex);
    }
  }
  const bool is_element = view.rank() == 0 && ellipses == 0;
  return Indexed{std::move(view), is_element};
}

// As in NumPy, a value may have leading axes of extent 1 that `out` lacks.
void Assign(const Tensor& out, nb::handle value) {
  std::optional<Tensor> source;
  if (!PyLong_Check(value.ptr()) && !PyFloat_CheckExact(value.ptr()) &&
      !nb::isinstance<Expr>(value)) {
    source = ToTensor(value);
  }
  while (source && source->rank() > out.rank() && source->shape()[0] == 1)
    source = Unwrap(Select(*source, 0, 0));
  if (source && source->shape() == out.shape())
    return Unlocked([&] { return Reorder(*source, out); });
  Unlocked([&, fill = source ? Expr(*source) : ToExpr(value)] { return Fill(out, fill); });
}

// NumPy's methods take (2, 3) and 2, 3 alike.
Dims Spread(const nb::args& numbers) {
  return ToDims(numbers.size() == 1 ? numbers[0] : nb::handle(numbers));
}

Tensor Reversed(const Tensor& tensor) {
  std::vector<int> order(tensor.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  return Unwrap(Permute(tensor, order));
}

Tensor Transposed(const Tensor& tensor, const nb::args& axes) {
  if (axes.empty() || (axes.size() == 1 && axes[0].is_none())) return Reversed(tensor);
  if (axes.size() == 1 && nb::isinstance<nb::str>(axes[0]))
    return Unwrap(Permute(tensor, nb::cast<std::string_view>(axes[0])));
  std::vector<int> order;
  for (const int64_t axis : Spread(axes)) order.push_back(ToAxis(axis));
  return Unwrap(Permute(tensor, order), About::kAxis);
}

Tensor Squeezed(Tensor tensor, nb::handle axis) {
  if (axis.is_none()) return Unwrap(Squeeze(tensor));
  Dims axes = ToDims(axis);
  for (int64_t& each : axes) each += each < 0 && each >= -tensor.rank() ? tensor.rank() : 0;
  std::sort(axes.rbegin(), axes.rend());
  if (std::adjacent_find(axes.begin(), axes.end()) != axes.end())
    Raise(PyExc_ValueError, "squeeze: an axis is named twice");
  for (const int64_t each : axes) tensor = Unwrap(Squeeze(tensor, ToAxis(each)), About::kAxis);
  return tensor;
}

Tensor Reshaped(const Tensor& tensor, const nb::args& shape, std::string_view order,
                std::optional<bool> copy) {
  if (order != "C" && order != "F") Raise(PyExc_ValueError, "reshape: order must be 'C' or 'F'");
  Dims extents = Spread(shape);
  if (order == "F") std::reverse(extents.begin(), extents.end());
  Tensor source = order == "F" ? Reversed(tensor) : tensor;
  if (copy == true) source = Unlocked([&] { return Copy(source); });
  const Copying copying = copy == false ? Copying::kNever : Copying::kIfNeeded;
  const Tensor result = Unlocked([&] { return Reshape(source, extents, copying); });
  return order == "F" ? Reversed(result) : result;
}

}  // namespace

nb::object ScalarOrTensor(Tensor result) {
  const bool scalar = result.rank() == 0;
  nb::object object = nb::cast(std::move(result));
  return scalar ? NumPyHelper("to_scalar")(object) : object;
}

void BindViews(Module& module, TensorClass& tensor) {
  tensor
      .def(
          "__getitem__",
          [](const Tensor& self, nb::handle key) {
            std::optional<Indexed> basic = BasicIndex(self, key);
            if (!basic) return NumPyHelper("get_advanced")(self, key);
            return basic->is_element ? ScalarOrTensor(std::move(basic->view))
                                     : nb::cast(std::move(basic->view));
          },
          Any("key"))
      .def(
          "__setitem__",
          [](const Tensor& self, nb::handle key, nb::handle value) {
            if (const std::optional<Indexed> basic = BasicIndex(self, key))
              return Assign(basic->view, value);
            NumPyHelper("set_advanced")(self, key, value);
          },
          Any("key"), "value"_a)
      .def("fill", Assign, "value"_a)
      .def_prop_ro("T", Reversed)
      .def("transpose", Transposed)
      .def("squeeze", Squeezed, Optional("axis"))
      .def("reshape", Reshaped, "shape"_a, "order"_a = "C", Optional("copy"));
  module.def(
      "copyto",
      [](nb::handle destination, nb::handle source) {
        Assign(ToTensor(destination, Copying::kNever), source);
      },
      "destination"_a, "source"_a);
  module.def(
      "broadcast_to",
      [](nb::handle x, nb::handle shape) {
        const Tensor view = Unwrap(Broadcast(ToTensor(x), ToDims(shape)));
        Storage read_only = view.storage();
        read_only.writable = false;
        return Unwrap(view.Rebind(read_only));
      },
      "x"_a, "shape"_a);
  module.def(
      "expand_dims",
      [](nb::handle x, int axis) { return Unwrap(Unsqueeze(ToTensor(x), axis), About::kAxis); },
      "x"_a, "axis"_a);
}

}  // namespace tfmt::python
