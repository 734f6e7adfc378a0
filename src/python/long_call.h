// Calls that take long: progress, Ctrl-C, and replacing files last.

#ifndef TFMT_PYTHON_LONG_CALL_H_
#define TFMT_PYTHON_LONG_CALL_H_

#include <exception>

#include "absl/functional/function_ref.h"
#include "python/support.h"

namespace tfmt::python {

class LongCall {
 public:
  // `progress` is None, or a function of the bytes done and the bytes in all.
  explicit LongCall(nb::handle progress = nb::none()) : progress_{nb::borrow(progress)} {}

  // For the library: runs signal handlers and `progress`, and stops the work if they raise.
  ProgressCallback callback();

  // For the library: runs `call` with the GIL. If that raises, Run raises the same.
  absl::Status Calling(absl::FunctionRef<void()> call);

  // Unwraps `work()`, which runs without the GIL. If it gives Warnings, they are issued. The files
  // that it saves are replaced only if neither a warning nor a signal raises.
  template <typename Work>
  auto Run(Work work) {
    StagedSaves saves;
    auto result = [&] {
      const GilReleased released;
      return work();
    }();
    if (raised_) RaiseAgain(result);
    if constexpr (std::is_same_v<decltype(result), absl::StatusOr<Warnings>>) {
      if (result.ok()) Warn(*result);
    }
    if (result.ok()) Commit(saves);
    return Unwrap(std::move(result), About::kFile);
  }

 private:
  static void Commit(StagedSaves& saves);
  // The exception gets a note if `status` says that finished parts were kept.
  [[noreturn]] void RaiseAgain(const absl::Status& status) const;
  template <typename T>
  [[noreturn]] void RaiseAgain(const absl::StatusOr<T>& result) const {
    RaiseAgain(result.status());
  }

  Callable progress_;
  std::exception_ptr raised_;
};

// Packs into the place that a tfmt._rules.Output names. Returns the platform and the notes.
std::pair<std::string, std::vector<std::string>> PackFile(const Archive& input,
                                                          LayoutChooser& chooser, bool add,
                                                          nb::handle output);

}  // namespace tfmt::python

#endif  // TFMT_PYTHON_LONG_CALL_H_
