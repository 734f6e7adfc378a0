// Tensors over other libraries' memory.

#include "python/import.h"

#include "interop/dlpack/protocol.h"
#include "interop/plain.h"

namespace tfmt::python {
namespace {

using View = std::shared_ptr<Py_buffer>;

// Null, with the Python error set, if `object` gives none.
View ViewOf(nb::handle object, int flags) {
  auto view = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(object.ptr(), view.get(), flags) != 0) return nullptr;
  return {view.release(), [](Py_buffer* held) {
            // The last holder may be any thread, and may outlive the interpreter.
            if (Py_IsInitialized() != 0) {
              const GilHeld gil;
              PyBuffer_Release(held);
            }
            delete held;
          }};
}

std::optional<DType> DTypeOf(const Py_buffer& view) {
  std::string_view code = view.format == nullptr ? "B" : view.format;
  if (code.size() == 2 && (code[0] == '@' || code[0] == '=' || code[0] == '<'))
    code.remove_prefix(1);
  if (code == "?") return DType::kBool;
  const auto among = [&](std::string_view codes) {
    return code.size() == 1 && codes.find(code) != std::string_view::npos;
  };
  for (const DType dtype : AllDTypes()) {
    const bool of_kind = among(IsFloat(dtype) ? "efd" : IsSigned(dtype) ? "bhilqn" : "BHILQN");
    // The first float of 16 bits is f16.
    if (of_kind && dtype != DType::kBool && BitWidth(dtype) == view.itemsize * 8) return dtype;
  }
  return std::nullopt;
}

// Nothing if its elements or strides are of a kind that a layout cannot describe.
std::optional<Tensor> FromBuffer(nb::handle object, std::optional<DType> dtype = {}) {
  const View view = ViewOf(object, PyBUF_RECORDS_RO);
  if (view == nullptr) PyErr_Clear();
  if (view != nullptr && !dtype) dtype = DTypeOf(*view);
  if (view == nullptr || !dtype) return std::nullopt;
  const Dims shape(view->shape, view->shape + view->ndim);
  Dims strides(view->ndim);
  for (int axis = view->ndim - 1, dense = 1; axis >= 0; --axis, dense = 0) {
    if (view->strides == nullptr) {  // As ctypes gives them.
      strides[axis] = dense != 0 ? 1 : strides[axis + 1] * shape[axis + 1];
      continue;
    }
    if (shape[axis] > 1 && view->strides[axis] % view->itemsize != 0) return std::nullopt;
    strides[axis] = view->strides[axis] / view->itemsize;
  }
  const Tensor tensor = Unwrap(WrapStrided(*dtype, shape, strides, view->buf));
  const Storage& place = tensor.storage();
  return Unwrap(tensor.Rebind({place.data, place.size_bytes, view->readonly == 0, view}));
}

template <typename Managed>
Tensor FromCapsule(nb::handle capsule, const char* name, const char* used_name) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (managed == nullptr) throw nb::python_error();
  Tensor tensor = Unwrap(FromDLPack(managed), About::kExchange);
  PyCapsule_SetName(capsule.ptr(), used_name);
  return tensor;
}

}  // namespace

Tensor FromDLPackObject(nb::handle object, Copying copying, const nb::dict& requests) {
  // PyTorch negates some views lazily, and lends their bytes without doing so.
  nb::object resolved = nb::borrow(object);
  if (nb::hasattr(object, "resolve_neg") && nb::bool_(object.attr("is_neg")())) {
    if (copying == Copying::kNever)
      Raise(PyExc_BufferError, "this tensor is a negated view, whose values need a copy");
    resolved = object.attr("resolve_neg")();
  }
  const Callable lend = {resolved.attr("__dlpack__")};
  nb::object capsule;
  try {
    capsule = lend("max_version"_a = nb::make_tuple(kDLPackVersion.first, kDLPackVersion.second),
                   **requests);
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = lend();
  }
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    return FromCapsule<DLManagedTensor>(capsule, "dltensor", "used_dltensor");
  }
  return FromCapsule<DLManagedTensorVersioned>(capsule, "dltensor_versioned",
                                               "used_dltensor_versioned");
}

bool IsMasked(nb::handle object) {
  // Only a class that is defined in Python can be a masked array, and asking others would be slow.
  return PyType_HasFeature(Py_TYPE(object.ptr()), Py_TPFLAGS_HEAPTYPE) != 0 &&
         !nb::isinstance<Tensor>(object) && PySequence_Check(object.ptr()) != 0 &&
         nb::hasattr(object, "mask");
}

Storage ToStorage(nb::handle buffer) {
  const View view = ViewOf(buffer, PyBUF_ANY_CONTIGUOUS);
  if (view == nullptr) throw nb::python_error();
  return {static_cast<std::byte*>(view->buf), view->len, view->readonly == 0, view};
}

Tensor ToTensor(nb::handle object, Copying copying) {
  if (nb::isinstance<Tensor>(object)) return *Held<Tensor>(object);
  if (IsMasked(object) && nb::bool_(NumPyHelper("hides_values")(object))) {
    Warn(
        {"a tensor has no mask, so the masked elements keep the values under it; call filled() "
         "first"});
  }
  // The buffer of a NumPy scalar may be its bare bytes, whatever its type.
  static PyObject* scalar = nullptr;
  if (scalar == nullptr)
    scalar = nb::object(NumPyHelper("np").function.attr("generic")).release().ptr();
  if (PyObject_CheckBuffer(object.ptr()) == 0) {
    if (nb::hasattr(object, "__dlpack__")) return FromDLPackObject(object, copying);
  } else if (PyType_IsSubtype(Py_TYPE(object.ptr()), reinterpret_cast<PyTypeObject*>(scalar)) ==
             0) {
    if (std::optional<Tensor> tensor = FromBuffer(object)) return *std::move(tensor);
  }
  const nb::object pair = NumPyHelper("bits_and_dtype")(object, copying == Copying::kIfNeeded);
  std::optional<Tensor> tensor = FromBuffer(pair[0], ToDType(pair[1]));
  if (!tensor) Raise(PyExc_TypeError, Cat("cannot make a tensor of ", TypeName(object)));
  return *std::move(tensor);
}

}  // namespace tfmt::python
