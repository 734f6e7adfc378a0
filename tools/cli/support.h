// Ending a command with an error.

#ifndef TFMT_TOOLS_CLI_SUPPORT_H_
#define TFMT_TOOLS_CLI_SUPPORT_H_

#include <stdexcept>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "base/errors.h"
#include "base/text.h"

namespace tfmt::cli {

// Ends the command. The program prints the message and exits with the status.
struct Failure : std::runtime_error {
  static constexpr int kBadData = 1;
  static constexpr int kBadUsage = 2;

  Failure(int status, const std::string& message)
      : std::runtime_error(message), exit_status(status) {}

  int exit_status;
};

template <typename... Parts>
[[noreturn]] void BadUsage(std::string_view argument, const Parts&... parts) {
  throw Failure(Failure::kBadUsage, Cat(argument, ": ", parts...));
}

// Throws if `status` is an error. With `argument`, the error is one of usage, and names it.
inline void Unwrap(const absl::Status& status, std::string_view argument = {}) {
  if (status.ok()) return;
  if (!argument.empty()) BadUsage(argument, status.message());
  throw Failure(IsUsageError(status) ? Failure::kBadUsage : Failure::kBadData,
                std::string(status.message()));
}

template <typename T>
T Unwrap(absl::StatusOr<T> result, std::string_view argument = {}) {
  Unwrap(result.status(), argument);
  return *std::move(result);
}

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_SUPPORT_H_
