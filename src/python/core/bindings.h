// The parts of the module tfmt._core. tfmt/_core.pyi declares and documents what they define.

#ifndef TFMT_PYTHON_CORE_BINDINGS_H_
#define TFMT_PYTHON_CORE_BINDINGS_H_

#include <algorithm>

#include "python/documented.h"
#include "python/import.h"

namespace tfmt::python {

using TensorClass = Class<Tensor>;

inline constexpr int kCpuDevice = 1;  // In DLPack's numbering.

void BindLayouts(Module& module);
TensorClass BindTensor(Module& module);
void BindExport(TensorClass& tensor);
void BindViews(Module& module, TensorClass& tensor);
void BindMath(Module& module, TensorClass& tensor);
void BindReductions(Module& module, TensorClass& tensor);
void BindQuantization(Module& module, TensorClass& tensor);
void BindEncodings(Module& module, TensorClass& tensor);
void BindLearning(Module& module);
void BindPlans(Module& module);
void BindFiles(Module& module);
void BindRemoteInputs(Module& module);
void BindConversions(Module& module);
void BindDerived(Module& module);

// To and from the pairs of tfmt/_metadata.py. None gives nothing.
nb::list FromTypedMetadata(const TypedMetadata& metadata);
std::optional<TypedMetadata> ToTypedMetadata(nb::handle pairs);

// The buffer protocol, which a class must have from the start.
const PyType_Slot* BufferSlots();

// Registers `kind` and returns its format. It warns if the name hides a built-in encoding.
Format Register(const FormatKind& kind);

// Without a format, the tensor keeps its own where that can hold the result.
Format FormatFor(const Tensor& tensor, nb::handle format, std::optional<DType> dtype);

// Warns of the values that a plain cast of `source` to `dtype` destroys.
void WarnOfCast(const Tensor& source, DType dtype);

// From the names of the kinds.
AllowedLosses ToAllowed(nb::handle kinds);

// The bytes that `tensor` touches, as a memoryview.
nb::object RawBytes(const Tensor& tensor);

// Python's own numbers take the dtype of the tensors that they meet.
Expr ToExpr(nb::handle operand);

// A 0-d result as the scalar that NumPy would give, and any other as it is.
nb::object ScalarOrTensor(Tensor result);

// An axis that is too large for an int stays out of range.
inline int ToAxis(int64_t axis) {
  return static_cast<int>(std::clamp<int64_t>(axis, INT32_MIN / 2, INT32_MAX / 2));
}

// An argument that may be None, and one that is by default.
inline auto Any(const char* name) { return nb::arg(name).none(); }
inline auto Optional(const char* name) { return nb::arg(name) = nb::none(); }

}  // namespace tfmt::python

#endif  // TFMT_PYTHON_CORE_BINDINGS_H_
