// Refusing a loss that the caller did not allow.

#ifndef TFMT_BASE_LOSS_H_
#define TFMT_BASE_LOSS_H_

#include "base/status.h"
#include "tfmt/loss.h"

namespace tfmt {

// An error that gives `cause`, and then the flag that allows the loss.
absl::Status Refusal(Loss loss, std::string_view cause);

// Refuses a loss that is not allowed. `cause` says what would be lost, and how to avoid that.
template <typename... Parts>
absl::Status CheckAllowed(const AllowedLosses& allowed, Loss loss, const Parts&... cause) {
  return allowed.contains(loss) ? absl::OkStatus() : Refusal(loss, Cat(cause...));
}

}  // namespace tfmt

#endif  // TFMT_BASE_LOSS_H_
