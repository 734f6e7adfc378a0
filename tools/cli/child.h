// Running a function in a fresh process.

#ifndef TFMT_TOOLS_CLI_CHILD_H_
#define TFMT_TOOLS_CLI_CHILD_H_

#include <functional>
#include <string>
#include <vector>

#include "tfmt/tensor.h"

namespace tfmt::cli {

using SendRecord = std::function<absl::Status(std::string_view)>;

struct Records {
  Storage memory;
  std::vector<std::string_view> list;
};

// Returns what `work` sent, or its error. The records pass through a nameless file in `scratch`.
absl::StatusOr<Records> RunInChild(const std::string& scratch,
                                   const std::function<absl::Status(const SendRecord&)>& work);

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_CHILD_H_
