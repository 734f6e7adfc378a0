#include "python/core/executor.h"

#include <vector>

namespace tfmt::python {

absl::Status PythonExecutor::Run(const Work& work, const Receiver& receive) {
  absl::Status status;
  const absl::Status raised = call_.Calling([&] {
    const nb::object rounds = Callable{nb::borrow(run_)}(
        nb::bytes(work.folder.data(), work.folder.size()), work.fingerprint, work.batches);
    try {
      for (const nb::handle round : rounds) {
        std::vector<std::string> reports;
        for (const nb::handle each : round) {
          const auto report = nb::cast<nb::bytes>(each);
          reports.emplace_back(report.c_str(), report.size());
        }
        const GilReleased released;
        if (status = receive(reports); !status.ok()) break;
      }
    } catch (const nb::python_error& error) {
      // The same command would be refused again, so its parts are not kept.
      if (error.matches(PyExc_ValueError)) status = absl::InvalidArgumentError("a worker refused");
      throw;
    }
    rounds.attr("close")();
  });
  return status.ok() ? raised : status;
}

}  // namespace tfmt::python
