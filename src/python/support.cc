#include "python/support.h"

#include "base/errors.h"

namespace tfmt::python {
namespace {

nb::object Imported(const char* module, const char* name) {
  return nb::module_::import_(module).attr(name);
}

nb::object ExceptionFor(absl::StatusCode code, About about) {
  using enum absl::StatusCode;
  if (about == About::kFile) {
    if (code == kNotFound) return nb::borrow(PyExc_FileNotFoundError);
    if (code == kPermissionDenied) return nb::borrow(PyExc_PermissionError);
    if (code == kDataLoss) return Imported("tfmt._core", "DamagedFileError");
    const bool about_content =
        code == kInvalidArgument || code == kUnimplemented || code == kFailedPrecondition;
    return nb::borrow(about_content ? PyExc_ValueError : PyExc_OSError);
  }
  if (code == kResourceExhausted) return nb::borrow(PyExc_MemoryError);
  if (code == kDataLoss) return Imported("tfmt._core", "DamagedFileError");
  if (code == kUnimplemented) return nb::borrow(PyExc_TypeError);
  if (about == About::kExchange) return nb::borrow(PyExc_BufferError);
  if (code != kOutOfRange || about == About::kValue) return nb::borrow(PyExc_ValueError);
  if (about == About::kAxis) return Imported("numpy.exceptions", "AxisError");
  return nb::borrow(about == About::kIndex ? PyExc_IndexError : PyExc_OverflowError);
}

}  // namespace

void Raise(PyObject* type, const std::string& message) {
  PyErr_SetString(type, Printable(message).c_str());
  throw nb::python_error();
}

void Raise(const absl::Status& status, About about) {
  const std::string message(status.message());
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
  if (const int number = SystemErrorNumber(status)) {
    // OSError becomes the subclass that the number stands for.
    const nb::object error = nb::handle(PyExc_OSError)(number, text);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  } else {
    PyErr_SetObject(ExceptionFor(status.code(), about).ptr(), text.ptr());
  }
  throw nb::python_error();
}

void Warn(const Warnings& warnings) {
  if (!warnings.empty()) Callable{Imported("tfmt._warnings", "warn")}(warnings);
}

Callable NumPyHelper(const char* name) {
  // No guarded static: an import may let another thread in here, which would wait with the GIL.
  static PyObject* module = nullptr;
  if (module == nullptr) module = nb::module_::import_("tfmt._numpy").release().ptr();
  return {nb::handle(module).attr(name)};
}

std::string TypeName(nb::handle object) { return nb::inst_name(object).c_str(); }

int64_t ToInteger(nb::handle number) {
  const Py_ssize_t value = PyNumber_AsSsize_t(number.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

Dims ToDims(nb::handle numbers) {
  if (PySequence_Check(numbers.ptr()) == 0 ||
      (!PyTuple_Check(numbers.ptr()) &&
       nb::getattr(numbers, "ndim", nb::none()).equal(nb::int_(0))))
    return {ToInteger(numbers)};
  Dims dims;
  for (const nb::handle number : numbers) dims.push_back(ToInteger(number));
  return dims;
}

nb::tuple ToTuple(DimSpan dims) {
  nb::list list;
  for (const int64_t extent : dims) list.append(extent);
  return nb::tuple(list);
}

std::string ToPath(nb::handle path) {
  const nb::bytes bytes(Imported("os", "fsencode")(path));
  return {bytes.c_str(), bytes.size()};
}

std::vector<Rule> ToRuleList(nb::handle rules) {
  std::vector<Rule> list;
  for (const nb::handle rule : rules) {
    list.push_back(nb::isinstance<nb::str>(rule)
                       ? Rule::Parse(nb::cast<std::string_view>(rule))
                       : Rule{nb::cast<std::string>(rule[0]), nb::cast<std::string>(rule[1])});
  }
  return list;
}

DType ToDType(nb::handle dtype) {
  if (nb::isinstance<DTypeObject>(dtype)) return Held<DTypeObject>(dtype)->value;
  if (nb::isinstance<Format>(dtype)) {
    Raise(PyExc_TypeError,
          Cat(Held<Format>(dtype)->name(),
              " is a format and not a dtype; to convert to it, call tfmt.asarray(x).to(format)"));
  }
  if (nb::isinstance<nb::str>(dtype)) {
    const absl::StatusOr<DType> parsed = ParseDType(nb::cast<std::string_view>(dtype));
    if (parsed.ok()) return *parsed;
  }
  const absl::StatusOr<DType> parsed =
      ParseDType(nb::cast<std::string>(NumPyHelper("dtype_name")(dtype)));
  if (!parsed.ok()) Raise(PyExc_TypeError, std::string(parsed.status().message()));
  return *parsed;
}

std::optional<DType> ToOptionalDType(nb::handle dtype) {
  return dtype.is_none() ? std::nullopt : std::optional(ToDType(dtype));
}

Format ToFormat(nb::handle format) {
  if (nb::isinstance<Format>(format)) return *Held<Format>(format);
  if (nb::isinstance<nb::str>(format)) {
    // Parsing a name costs more than reordering a small tensor.
    static auto& parsed = *new std::map<std::string, Format, std::less<>>;
    const auto name = nb::cast<std::string_view>(format);
    if (const auto found = parsed.find(name); found != parsed.end()) return found->second;
    return parsed[std::string(name)] = Unwrap(ParseFormat(name));
  }
  Raise(PyExc_TypeError, Cat("a format must be a Format or its name, not ", TypeName(format)));
}

}  // namespace tfmt::python
