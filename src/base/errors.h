// What an error from tfmt says besides its code and its message.

#ifndef TFMT_BASE_ERRORS_H_
#define TFMT_BASE_ERRORS_H_

#include "absl/status/status.h"
#include "tfmt/abseil.h"

namespace tfmt {

// Whether the request itself is wrong, whatever the files hold: a rule that cannot be parsed, for
// example, or an output with the wrong extension.
bool IsUsageError(const absl::Status& status);

// The errno of the system call that failed, or 0 if none did.
int SystemErrorNumber(const absl::Status& status);

}  // namespace tfmt

#endif  // TFMT_BASE_ERRORS_H_
