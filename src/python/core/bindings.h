// The parts of the module tfmt._core. tfmt/_core.pyi declares and documents what they define.

#ifndef TFMT_PYTHON_CORE_BINDINGS_H_
#define TFMT_PYTHON_CORE_BINDINGS_H_

#include "python/import.h"

namespace tfmt::python {

using TensorClass = nb::class_<Tensor>;

inline constexpr int kCpuDevice = 1;  // In DLPack's numbering.

void BindLayouts(nb::module_& module);
TensorClass BindTensor(nb::module_& module);
void BindExport(TensorClass& tensor);
void BindViews(nb::module_& module, TensorClass& tensor);
void BindMath(nb::module_& module, TensorClass& tensor);
void BindReductions(nb::module_& module, TensorClass& tensor);
void BindQuantization(nb::module_& module, TensorClass& tensor);
void BindEncodings(nb::module_& module, TensorClass& tensor);
void BindFiles(nb::module_& module);
void BindConversions(nb::module_& module);

// To and from the pairs of tfmt/_metadata.py. None gives nothing.
nb::list FromTypedMetadata(const TypedMetadata& metadata);
std::optional<TypedMetadata> ToTypedMetadata(nb::handle pairs);

// The buffer protocol, which a class must have from the start.
const PyType_Slot* BufferSlots();

// Without a format, the tensor keeps its own where that can hold the result.
Format FormatFor(const Tensor& tensor, nb::handle format, std::optional<DType> dtype);

// Warns of the values that a plain cast of `source` to `dtype` destroys.
void WarnOfCast(const Tensor& source, DType dtype);

// The bytes that `tensor` touches, as a memoryview.
nb::object RawBytes(const Tensor& tensor);

// Python's own numbers take the dtype of the tensors that they meet.
Expr ToExpr(nb::handle operand);

// A 0-d result as the scalar that NumPy would give, and any other as it is.
nb::object ScalarOrTensor(Tensor result);

// An argument that may be None, and one that is by default.
inline auto Any(const char* name) { return nb::arg(name).none(); }
inline auto Optional(const char* name) { return nb::arg(name) = nb::none(); }

}  // namespace tfmt::python

#endif  // TFMT_PYTHON_CORE_BINDINGS_H_
