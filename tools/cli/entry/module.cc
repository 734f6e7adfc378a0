// The module tfmt._cli, through which the command that pip installs runs inside Python.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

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
    const nb::object status =
        nb::getattr(error.value(), "exit_status", nb::int_(Failure::kBadData));
    throw Failure(nb::cast<int>(status), std::string(message.c_str(), message.size()));
  }
}

Archive FollowConverter(nb::handle calls, const Archive& input, const Arguments& arguments) {
  const auto optional = [](const auto& path) { return path ? AsPath(*path) : nb::none(); };
  const bool has_rules_for_codes = arguments.requantize || !arguments.dtype_rules.empty() ||
                                   !arguments.only.empty() || !arguments.exclude.empty();
  return nb::cast<Archive>(calls.attr("follow_converter")(
      input, AsPath(arguments.input), AsPath(arguments.output), optional(arguments.llama_cpp),
      optional(arguments.config), arguments.allow, arguments.exclude, has_rules_for_codes));
}

// `calls` is the module tfmt._convert.
int RunWords(const nb::list& words, nb::handle calls) {
  std::vector<const char*> argv;
  for (const nb::handle word : words) argv.push_back(nb::cast<nb::bytes>(word).c_str());
  argv.push_back(nullptr);
  Python python;
  python.open = [&](const std::string& url) {
    return WithPython([&] { return nb::cast<Archive>(calls.attr("open_input")(AsPath(url))); });
  };
  python.follow_converter = [&](const Archive& input, const Arguments& arguments) {
    return WithPython([&] { return FollowConverter(calls, input, arguments); });
  };
  const python::GilReleased released;
  return Main(static_cast<int>(argv.size() - 1), argv.data(), &python);
}

}  // namespace
}  // namespace tfmt::cli

NB_MODULE(_cli, module) {
  nanobind::module_::import_("tfmt._core");
  module.def("run", tfmt::cli::RunWords);
}
