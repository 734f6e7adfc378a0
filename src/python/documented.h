// nanobind's modules and classes, with the docstrings that the module's stub has for each name.

#ifndef TFMT_PYTHON_DOCUMENTED_H_
#define TFMT_PYTHON_DOCUMENTED_H_

#include "python/support.h"

namespace tfmt::python {

// The docstring of "load_plugin", "Tensor" or "Tensor.to", or "" if the stub has none.
const char* Docstring(std::string_view name);

class Module : public nb::module_ {
 public:
  explicit Module(nb::module_ module) : nb::module_(std::move(module)) {}

  template <typename Function, typename... Extra>
  void def(const char* name, Function&& function, const Extra&... extra) {
    nb::module_::def(name, std::forward<Function>(function), extra..., Docstring(name));
  }
};

template <typename T>
class Class : public nb::class_<T> {
 public:
  template <typename... Extra>
  Class(nb::handle module, const char* name, const Extra&... extra)
      : nb::class_<T>(module, name, extra..., Docstring(name)), name_(name) {}

  template <typename Function, typename... Extra>
  Class& def(const char* name, Function&& function, const Extra&... extra) {
    nb::class_<T>::def(name, std::forward<Function>(function), extra..., DocstringOf(name));
    return *this;
  }

  template <typename Getter>
  Class& def_prop_ro(const char* name, Getter&& get) {
    nb::class_<T>::def_prop_ro(name, std::forward<Getter>(get), DocstringOf(name));
    return *this;
  }

  template <typename Getter, typename Setter>
  Class& def_prop_rw(const char* name, Getter&& get, Setter&& set) {
    nb::class_<T>::def_prop_rw(name, std::forward<Getter>(get), std::forward<Setter>(set),
                               DocstringOf(name));
    return *this;
  }

 private:
  const char* DocstringOf(const char* member) const { return Docstring(name_ + "." + member); }

  std::string name_;
};

}  // namespace tfmt::python

#endif  // TFMT_PYTHON_DOCUMENTED_H_
