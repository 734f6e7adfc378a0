// The commands. Each prints its result to stdout, and returns any error for main to print.

#ifndef TFMT_TOOLS_CLI_COMMANDS_H_
#define TFMT_TOOLS_CLI_COMMANDS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace tfmt::cli {

// All arguments, as they were typed. Each command reads its own.
struct Arguments {
  bool json = false;
  bool no_map = false;
  std::vector<std::string> plugins;
  std::string input;
  std::string output;  // For diff, the second file.

  std::string format;
  std::string shape;
  std::string dtype = "f32";
  std::optional<std::string> strides;
  std::vector<std::string> at;
  bool draw = false;

  std::vector<std::string> format_rules;
  std::vector<std::string> dtype_rules;
  std::vector<std::string> variant_rules;
  std::vector<std::string> only;
  bool drop_attributes = false;
  std::optional<std::string> shard_size;
  std::vector<std::string> targets;
  bool add = false;
  bool hash = false;
  std::vector<std::string> op_rules;

  std::string target = "onednn";
  std::string activations = "fastest";
  std::vector<std::string> dims;
  std::optional<std::string> dot;
  bool print = false;
  std::vector<std::string> run_inputs;
};

absl::Status ListFormats(const Arguments& arguments);
absl::Status ExplainLayout(const Arguments& arguments);
absl::Status Convert(const Arguments& arguments);
absl::Status Pack(const Arguments& arguments);
absl::Status Inspect(const Arguments& arguments);
absl::Status Verify(const Arguments& arguments);
absl::Status Diff(const Arguments& arguments);
absl::Status Optimize(const Arguments& arguments);
absl::Status Run(const Arguments& arguments);
absl::Status ListDevices(const Arguments& arguments);

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_COMMANDS_H_
