// What the bindings share: errors, the GIL, and reading arguments.
//
// A binding has no logic of its own. For x.to("nhwc"), it reads the argument as a Format while it
// holds the GIL. It then calls the library inside Unlocked, which lets other Python threads run and
// turns an error status into an exception. The signature and the docstring come from
// tfmt/_core.pyi.

#ifndef TFMT_PYTHON_SUPPORT_H_
#define TFMT_PYTHON_SUPPORT_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/text.h"
#include "python/gil.h"
#include "tfmt/tfmt.h"

namespace tfmt::python {

namespace nb = nanobind;
using namespace nb::literals;

// One status code stands for different exceptions, by what the call was about.
enum class About { kValue, kIndex, kAxis, kNumber, kFile, kExchange };

[[noreturn]] void Raise(PyObject* type, const std::string& message);
[[noreturn]] void Raise(const absl::Status& status, About about);

inline void Unwrap(const absl::Status& status, About about = About::kValue) {
  if (!status.ok()) Raise(status, about);
}

template <typename T>
T Unwrap(absl::StatusOr<T> result, About about = About::kValue) {
  if (!result.ok()) Raise(result.status(), about);
  return *std::move(result);
}

// Unwraps `work()`, which runs without the GIL and so must touch no Python object.
template <typename Work>
auto Unlocked(Work work, About about = About::kValue) {
  const auto run = [&] {
    const GilReleased released;
    return work();
  };
  return Unwrap(run(), about);
}

// The T that `object` holds, or null if it is of another type.
template <typename T>
const T* Held(nb::handle object) {
  if (!nb::isinstance<T>(object)) return nullptr;
  if (!nb::inst_ready(object)) Raise(PyExc_TypeError, "this object was never initialized");
  return nb::inst_ptr<T>(object);
}

// Issues each as a tfmt.ConversionWarning, at the first line of Python that is outside the package.
void Warn(const Warnings& warnings);

// A Python function, to be called from C++.
struct Callable {
  template <typename... Arguments>
  nb::object operator()(Arguments&&... arguments) const {
    return SleepingAtExit([&] { return function(std::forward<Arguments>(arguments)...); });
  }

  nb::object function;
};

// A function of tfmt._numpy, which has what goes through NumPy.
Callable NumPyHelper(const char* name);

std::string TypeName(nb::handle object);
int64_t ToInteger(nb::handle number);
// A sequence of integers, or one.
Dims ToDims(nb::handle numbers);
nb::tuple ToTuple(DimSpan dims);
// From a str, bytes or os.PathLike.
std::string ToPath(nb::handle path);

// Each rule is "GLOB=VALUE", a bare value, or a pair of a glob and a value.
std::vector<Rule> ToRuleList(nb::handle rules);

// A DType in Python. nanobind would make an enum of DType itself.
struct DTypeObject {
  DType value;
};

// These take names too, and ToDType NumPy's and PyTorch's dtypes.
DType ToDType(nb::handle dtype);
std::optional<DType> ToOptionalDType(nb::handle dtype);
Format ToFormat(nb::handle format);

// A Tensor itself, or one over the memory of a buffer or a DLPack object, or else a copy of what
// NumPy makes of it.
Tensor ToTensor(nb::handle object, Copying copying = Copying::kIfNeeded);

}  // namespace tfmt::python

#endif  // TFMT_PYTHON_SUPPORT_H_
