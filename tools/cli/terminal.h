// What the commands show.

#ifndef TFMT_TOOLS_CLI_TERMINAL_H_
#define TFMT_TOOLS_CLI_TERMINAL_H_

#include <chrono>
#include <string>
#include <vector>

#include "cli/json.h"
#include "tfmt/convert.h"

namespace tfmt::cli {

void PrintLine(std::string_view line);
void PrintJson(const Json::Members& members);
// Does the same with the texts of `metadata` as the first member, without holding them all in
// memory. The output must not be held.
void PrintJsonWithMetadata(const TypedMetadata& metadata, const Json::Members& members);
// To stderr, clearing any progress bar.
void PrintNote(std::string_view line);

// From now on, printed lines wait for FlushOutput, and are dropped if that is never called.
void HoldOutput();
// Throws if standard output is closed, or is a device that takes nothing.
void CheckOutput();
// Throws if something printed so far could not be written. A reader that has gone away is no error.
void FlushOutput();

// Columns are aligned. The cells must be printable already.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// A bar on stderr with the rate and the time left, if that is a terminal. It erases itself when the
// work is done, or a note is printed.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label) : label_(std::move(label)) {}

  absl::Status operator()(const Progress& progress);

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_draw_;
};

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_TERMINAL_H_
