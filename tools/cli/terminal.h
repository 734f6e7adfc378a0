// What the commands show.

#ifndef TFMT_TOOLS_CLI_TERMINAL_H_
#define TFMT_TOOLS_CLI_TERMINAL_H_

#include <chrono>
#include <string>
#include <vector>

#include "core/json.h"

namespace tfmt::cli {

void PrintLine(std::string_view line);
void PrintJson(const Json::Members& members);
// To stderr, clearing any progress bar.
void PrintNote(std::string_view line);

// Columns are aligned. The cells must be printable already.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// A bar on stderr, if that is a terminal. It erases itself at the end.
class Progress {
 public:
  Progress(std::string label, int64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Advance(int64_t bytes);

 private:
  std::string label_;
  int64_t total_;
  int64_t done_ = 0;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_TERMINAL_H_
