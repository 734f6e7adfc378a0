// Gives the library the bytes of URLs, which tfmt/_remote.py reads.

#include "io/system/remote.h"

#include <cstring>

#include "base/status.h"
#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

// Returns `call()`, which runs with the GIL. tfmt._remote raises only messages without secrets.
template <typename Function>
auto CallRemote(Function call) -> absl::StatusOr<decltype(call())> {
  const GilHeld held;
  try {
    return call();
  } catch (const nb::python_error& error) {
    using enum absl::StatusCode;
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    const absl::StatusCode code =
        error.matches(nb::module_::import_("tfmt._core").attr("DamagedFileError")) ? kDataLoss
        : error.matches(PyExc_FileNotFoundError)                                   ? kNotFound
        : error.matches(PyExc_PermissionError) ? kPermissionDenied
        : error.matches(PyExc_ValueError)      ? kInvalidArgument
        : error.matches(PyExc_Exception)       ? kUnavailable
                                               : kCancelled;
    return absl::Status(code, ToPath(nb::str(error.value())));
  }
}

nb::object RemoteName(const std::string& text) {
  return nb::steal(PyUnicode_DecodeFSDefaultAndSize(text.data(), std::ssize(text)));
}

RemoteEntry ToRemoteEntry(nb::handle entry) {
  return {ToPath(nb::object(entry.attr("name"))), nb::cast<bool>(entry.attr("is_folder")),
          nb::cast<int64_t>(entry.attr("size")), nb::cast<std::string>(entry.attr("version"))};
}

class PythonInput final : public RemoteInput {
 public:
  explicit PythonInput(nb::object input) : input_(std::move(input)) {}
  PythonInput(const PythonInput&) = delete;
  PythonInput& operator=(const PythonInput&) = delete;
  ~PythonInput() override {
    const GilHeld held;
    input_.reset();
  }

  absl::StatusOr<RemoteEntry> Stat(const std::string& name) override {
    return CallRemote([&] { return ToRemoteEntry(Method("stat")(RemoteName(name))); });
  }

  absl::StatusOr<std::vector<RemoteEntry>> List(const std::string& name) override {
    return CallRemote([&] {
      std::vector<RemoteEntry> entries;
      for (const nb::handle entry : Method("entries")(RemoteName(name)))
        entries.push_back(ToRemoteEntry(entry));
      return entries;
    });
  }

  absl::Status Read(const std::string& name, int64_t offset, int64_t size,
                    std::byte* place) override {
    TFMT_ASSIGN_OR_RETURN(const bool whole, CallRemote([&] {
                            const nb::bytes bytes(Method("read")(RemoteName(name), offset, size));
                            if (static_cast<int64_t>(bytes.size()) != size) return false;
                            std::memcpy(place, bytes.data(), size);
                            return true;
                          }));
    return whole ? absl::OkStatus() : absl::UnavailableError("it gave another number of bytes");
  }

 private:
  Callable Method(const char* name) const { return {input_.attr(name)}; }

  nb::object input_;
};

}  // namespace

void BindRemoteInputs(Module& module) {
  module.def("is_url", [](nb::handle path) { return IsUrl(ToPath(path)); });
  SetRemoteOpener([](const std::string& url) {
    return CallRemote([&]() -> std::shared_ptr<RemoteInput> {
      const Callable open = {nb::module_::import_("tfmt._remote").attr("open_url")};
      return std::make_shared<PythonInput>(open(RemoteName(url)));
    });
  });
}

}  // namespace tfmt::python
