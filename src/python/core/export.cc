// Handing a tensor's memory to other libraries: the buffer protocol, __array__ and DLPack.

#include "interop/dlpack/protocol.h"
#include "interop/plain.h"
#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

// The code of the `struct` module, if it has one.
const char* StructCode(DType dtype) {
  constexpr const char* kCodes[] = {"?", "B", "b", "H",     "h", "I", "i",
                                    "L", "l", "e", nullptr, "f", "d"};
  static_assert(static_cast<size_t>(DType::kF64) + 1 == std::size(kCodes) && sizeof(long) == 8);
  return dtype <= DType::kF64 ? kCodes[static_cast<int>(dtype)] : nullptr;
}

int RefuseBuffer(Py_buffer* view, const Tensor& tensor, std::string_view why) {
  view->obj = nullptr;
  PyErr_SetString(PyExc_BufferError,
                  Printable(Cat(tensor.layout().ToString(),
                                " cannot be given as the buffer that was asked for: ", why))
                      .c_str());
  return -1;
}

int GetBuffer(PyObject* self, Py_buffer* view, int flags) {
  if (!nb::inst_ready(self)) return PyBuffer_FillInfo(view, self, nullptr, 0, 1, flags);
  const Tensor& tensor = *nb::inst_ptr<Tensor>(self);
  const std::optional<Dims> strides = PlainStrides(tensor);
  const char* code = StructCode(tensor.dtype());
  const auto asked = [&](int flag) { return (flags & flag) == flag; };
  if (!strides || code == nullptr || tensor.storage().device != nullptr) {
    return RefuseBuffer(view, tensor, "use np.asarray() for its values, or raw() for its bytes");
  }
  if (asked(PyBUF_WRITABLE) && !tensor.storage().writable)
    return RefuseBuffer(view, tensor, "it is read-only");
  const int rank = tensor.rank();
  const Py_ssize_t width = BitWidth(tensor.dtype()) / 8;
  auto sizes = std::make_unique<Py_ssize_t[]>(2 * rank + 1);
  for (int axis = 0; axis < rank; ++axis) {
    sizes[axis] = tensor.shape()[axis];
    sizes[rank + axis] = (*strides)[axis] * width;
  }
  *view = {};
  view->buf = tensor.data();
  view->len = tensor.layout().element_count() * width;
  view->itemsize = width;
  view->readonly = tensor.storage().writable ? 0 : 1;
  view->ndim = rank;
  view->format = asked(PyBUF_FORMAT) ? const_cast<char*>(code) : nullptr;
  view->shape = sizes.get();
  view->strides = sizes.get() + rank;
  const char order = asked(PyBUF_C_CONTIGUOUS) || !asked(PyBUF_STRIDES) ? 'C'
                     : asked(PyBUF_F_CONTIGUOUS)                        ? 'F'
                     : asked(PyBUF_ANY_CONTIGUOUS)                      ? 'A'
                                                                        : '\0';
  if (order != '\0' && PyBuffer_IsContiguous(view, order) == 0) {
    return RefuseBuffer(view, tensor, "its strides are not the ones asked for");
  }
  if (!asked(PyBUF_STRIDES) || rank == 0) view->strides = nullptr;
  if (!asked(PyBUF_ND) || rank == 0) view->shape = nullptr;
  if (!asked(PyBUF_ND)) view->ndim = 1;
  view->internal = sizes.release();
  view->obj = Py_NewRef(self);
  return 0;
}

void ReleaseBuffer(PyObject* /*self*/, Py_buffer* view) {
  delete[] static_cast<Py_ssize_t*>(view->internal);
}

// The values as unsigned integers of their width, and the dtype that they stand for.
nb::tuple PlainBits(const Tensor& tensor, std::optional<bool> copy) {
  const bool plain = PlainStrides(tensor).has_value();
  if (!plain && copy == false) {
    Raise(PyExc_ValueError,
          Cat("NumPy needs a copy of ", tensor.layout().ToString(), ", and copy=False forbids it"));
  }
  const Tensor values =
      plain && copy != true ? tensor : Unlocked([&] { return PlainCopy(tensor); });
  const DType bits = *ParseDType(Cat("u", BitWidth(values.dtype())));
  const Layout layout = Unwrap(Layout::FromMap(bits, values.layout().map(), {}, false));
  return nb::make_tuple(Unwrap(Tensor::Wrap(layout, values.storage())), DTypeName(values.dtype()));
}

template <typename Managed, const char* kName>
nb::object Capsule(Managed* managed) {
  // A receiver renames the capsule when it takes the tensor.
  return nb::steal(PyCapsule_New(managed, kName, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kName) == 0) return;
    const nb::error_scope pending;
    DeleteDLPack(static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName)));
  }));
}

constexpr char kLegacyName[] = "dltensor";
constexpr char kVersionedName[] = "dltensor_versioned";

nb::object LendByDLPack(const Tensor& self, nb::handle stream, nb::handle max_version,
                        nb::handle device, std::optional<bool> copy) {
  if (!stream.is_none()) Raise(PyExc_ValueError, "a tensor on the CPU has no stream");
  if (!device.is_none() && ToDims(device) != Dims{kCpuDevice, 0}) {
    Raise(PyExc_BufferError, "tfmt hands tensors only to the CPU");
  }
  const Copying copying = copy == false ? Copying::kNever : Copying::kIfNeeded;
  if (max_version.is_none() || ToInteger(max_version[0]) < 1) {
    const Tensor lent = copy == true ? Unlocked([&] { return PlainCopy(self); }) : self;
    return Capsule<DLManagedTensor, kLegacyName>(
        Unlocked([&] { return ToLegacyDLPack(lent, copying); }, About::kExchange));
  }
  return Capsule<DLManagedTensorVersioned, kVersionedName>(
      Unlocked([&] { return copy == true ? CopyToDLPack(self) : ToDLPack(self, copying); },
               About::kExchange));
}

}  // namespace

const PyType_Slot* BufferSlots() {
  static const PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer)},
                                      {Py_bf_releasebuffer, reinterpret_cast<void*>(ReleaseBuffer)},
                                      {0, nullptr}};
  return slots;
}

nb::object RawBytes(const Tensor& tensor) {
  if (tensor.layout().is_encoded() && !tensor.layout().is_contiguous()) {
    // A view has the bytes of its whole tensor, and planes may lie apart.
    return RawBytes(Unlocked([&] {
      const absl::StatusOr<Tensor> copy = Copy(tensor);
      return copy.ok() && !copy->layout().is_contiguous()
                 ? absl::InvalidArgumentError(
                       Cat(tensor.layout().ToString(),
                           " has no bytes of its own; use those of the whole tensor"))
                 : copy;
    }));
  }
  const auto [low, high] = tensor.layout().byte_range();
  const Layout bytes = Unwrap(Layout::Create(DType::kU8, {high - low}, {}, {1}, low));
  const nb::object holder = nb::cast(Unwrap(Tensor::Wrap(bytes, tensor.storage())));
  PyObject* view = PyMemoryView_FromObject(holder.ptr());
  if (view == nullptr) throw nb::python_error();
  return nb::steal(view);
}

void BindExport(TensorClass& tensor) {
  tensor.def("raw", RawBytes)
      .def("_plain_bits", PlainBits, Any("copy"))
      .def(
          "__array__",
          [](nb::handle self, nb::handle dtype, nb::handle copy) {
            return NumPyHelper("to_array")(self, dtype, copy);
          },
          Optional("dtype"), Optional("copy"))
      .def("__dlpack__", LendByDLPack, nb::kw_only(), Optional("stream"), Optional("max_version"),
           Optional("dl_device"), Optional("copy"))
      .def("__dlpack_device__",
           [](const Tensor& /*self*/) { return std::pair<int, int>(kCpuDevice, 0); });
}

}  // namespace tfmt::python
