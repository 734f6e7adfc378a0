// Making and passing on errors.

#ifndef TFMT_BASE_STATUS_H_
#define TFMT_BASE_STATUS_H_

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/text.h"

#define TFMT_RETURN_IF_ERROR(...)                                      \
  do {                                                                 \
    if (absl::Status tfmt_status = (__VA_ARGS__); !tfmt_status.ok()) { \
      return tfmt_status;                                              \
    }                                                                  \
  } while (false)

#define TFMT_JOIN_TOKENS(a, b) a##b
#define TFMT_UNIQUE_NAME(line) TFMT_JOIN_TOKENS(tfmt_result_, line)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TFMT_ASSIGN_OR_RETURN(target, ...)                                          \
  auto TFMT_UNIQUE_NAME(__LINE__) = (__VA_ARGS__);                                  \
  if (!TFMT_UNIQUE_NAME(__LINE__).ok()) return TFMT_UNIQUE_NAME(__LINE__).status(); \
  target = *std::move(TFMT_UNIQUE_NAME(__LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace tfmt {

template <typename... Parts>
[[gnu::cold]] absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(Cat(parts...));
}

// These attach the payloads that the functions in base/errors.h read.
inline constexpr char kUsageKey[] = "tfmt/usage";
inline constexpr char kErrnoKey[] = "tfmt/errno";
absl::Status AsUsageError(absl::Status status);
absl::Status WithErrno(absl::Status status, int error);

// Puts "context: " before the message of an error.
absl::Status Within(std::string_view context, const absl::Status& status);

template <typename T>
absl::StatusOr<T> Within(std::string_view context, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Within(context, result.status());
}

}  // namespace tfmt

#endif  // TFMT_BASE_STATUS_H_
