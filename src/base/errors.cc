#include "base/errors.h"

#include "absl/strings/cord.h"
#include "base/status.h"

namespace tfmt {

bool IsUsageError(const absl::Status& status) { return status.GetPayload(kUsageKey).has_value(); }

int SystemErrorNumber(const absl::Status& status) {
  const auto number = status.GetPayload(kErrnoKey);
  return number ? static_cast<int>(ParseInteger(std::string(*number)).value_or(0)) : 0;
}

}  // namespace tfmt
