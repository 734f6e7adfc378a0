// The module tfmt._cli, through which the command that pip installs runs inside Python.

#include <nanobind/nanobind.h>

#include <vector>

#include "cli/python.h"
#include "python/gil.h"

namespace tfmt::cli {
namespace {

namespace nb = nanobind;

// Arguments are bytes, and need not be UTF-8.
nb::object AsPath(const std::string& text) {
  return nb::steal(PyUnicode_DecodeFSDefaultAndSize(text.data(), std::ssize(text)));
}

// Returns `call()`, which runs with the GIL. A Python exception becomes a Failure.
template <typename Function>
auto WithPython(Function call) {
  const python::GilHeld held;
  try {
    return call();
  } catch (const nb::python_error& error) {
    const nb::bytes message(nb::str(error.value()).attr("encode")("utf-8", "surrogateescape"));
    throw Failure(Failure::kBadData, std::string(message.c_str(), message.size()));
  }
}

// `calls` is the module tfmt._convert.
int RunWords(const nb::list& words, nb::handle calls) {
  std::vector<const char*> argv;
  for (const nb::handle word : words) argv.push_back(nb::cast<nb::bytes>(word).c_str());
  argv.push_back(nullptr);
  const Python python = {.open = [&](const std::string& url) {
    return WithPython([&] { return nb::cast<Archive>(calls.attr("open_input")(AsPath(url))); });
  }};
  const python::GilReleased released;
  return Main(static_cast<int>(argv.size() - 1), argv.data(), &python);
}

}  // namespace
}  // namespace tfmt::cli

NB_MODULE(_cli, module) {
  nanobind::module_::import_("tfmt._core");
  module.def("run", tfmt::cli::RunWords);
}
