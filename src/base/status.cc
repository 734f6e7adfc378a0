#include "base/status.h"

#include "absl/strings/cord.h"

namespace tfmt {

absl::Status Within(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status longer(status.code(), Cat(context, ": ", std::string(status.message())));
  status.ForEachPayload([&](auto key, const absl::Cord& value) { longer.SetPayload(key, value); });
  return longer;
}

absl::Status AsUsageError(absl::Status status) {
  status.SetPayload(kUsageKey, absl::Cord());
  return status;
}

absl::Status WithErrno(absl::Status status, int error) {
  status.SetPayload(kErrnoKey, absl::Cord(Cat(error)));
  return status;
}

}  // namespace tfmt
