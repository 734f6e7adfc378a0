// Learning a format from a packer that is written in Python.

#include <exception>

#include "bindings.h"
#include "tfmt/learn.h"

namespace tfmt::python {
namespace {

PackerInput ToPackerInput(nb::handle like) {
  if (nb::isinstance<Format>(like)) return ToFormat(like);
  if (!nb::isinstance<nb::str>(like)) return ToDType(like);
  const absl::StatusOr<DType> dtype = ParseDType(nb::cast<std::string_view>(like));
  return dtype.ok() ? PackerInput(*dtype) : PackerInput(ToFormat(like));
}

// `pack` returns a list of arrays, or the text of its error.
Format LearnFormat(const std::string& name, nb::handle pack, nb::handle like, nb::handle multiple) {
  const Callable callable = {nb::borrow(pack)};
  std::exception_ptr raised;
  const auto packer = [&](const Tensor& weights) -> absl::StatusOr<std::vector<Tensor>> {
    const GilHeld held;
    try {
      const nb::object result = callable(Tensor(weights));
      if (nb::isinstance<nb::str>(result)) return absl::AbortedError(nb::cast<std::string>(result));
      std::vector<Tensor> arrays;
      for (const nb::handle array : result) arrays.push_back(ToTensor(array));
      return arrays;
    } catch (const std::exception&) {
      raised = std::current_exception();
      return absl::CancelledError();
    }
  };
  const auto run = [&, input = ToPackerInput(like), dims = ToDims(multiple)] {
    const GilReleased released;
    return Learn(name, packer, input, dims);
  };
  absl::StatusOr<Format> format = run();
  if (raised) std::rethrow_exception(raised);
  return Unwrap(std::move(format));
}

}  // namespace

void BindLearning(Module& module) { module.def("learn_format", LearnFormat); }

}  // namespace tfmt::python
