// The commands. Each prints its result to stdout, and throws a Failure for main to print.

#ifndef TFMT_TOOLS_CLI_COMMANDS_H_
#define TFMT_TOOLS_CLI_COMMANDS_H_

#include <optional>
#include <string>
#include <vector>

namespace tfmt::cli {

struct Python;

// All arguments, as they were typed. Each command reads its own.
struct Arguments {
  const Python* python = nullptr;  // Null in the program that CMake builds.
  bool json = false;
  bool no_map = false;
  std::vector<std::string> plugins;
  std::vector<std::string> definitions;
  std::string input;
  std::string output;  // For diff, the second file.

  std::string format;
  std::optional<std::string> shape;
  std::string dtype = "f32";
  std::optional<std::string> strides;
  std::vector<std::string> at;
  bool draw = false;

  std::vector<std::string> format_rules;
  std::vector<std::string> dtype_rules;
  std::vector<std::string> variant_rules;
  std::vector<std::string> rename_rules;
  std::vector<std::string> only;
  std::vector<std::string> exclude;
  std::vector<std::string> allow;
  std::vector<std::string> set;
  std::vector<std::string> unset;
  std::optional<std::string> imatrix;
  std::optional<std::string> mix;
  std::optional<std::string> llama_cpp;
  std::optional<std::string> config;
  std::optional<std::string> size;
  bool dry_run = false;
  bool tensors_only = false;
  bool requantize = false;
  bool drop_attributes = false;
  std::optional<std::string> shard_size;
  std::vector<std::string> targets;
  std::optional<std::string> scale_dtype;
  bool add = false;
  bool hash = false;
  std::optional<double> tolerance;
  std::vector<std::string> op_rules;

  std::string target = "onednn";
  std::string activations = "fastest";
  std::vector<std::string> dims;
  bool fixed = false;
  std::optional<std::string> dot;
  bool print = false;
  std::vector<std::string> run_inputs;
};

// Runs a whole command line, and returns its exit status.
int Main(int argc, const char* const* argv, const Python* python);

void ListFormats(const Arguments& arguments);
void ExplainLayout(const Arguments& arguments);
void ConvertFile(const Arguments& arguments);
void PackFile(const Arguments& arguments);
void Inspect(const Arguments& arguments);
void Verify(const Arguments& arguments);
void DiffFiles(const Arguments& arguments);
void Optimize(const Arguments& arguments);
void Run(const Arguments& arguments);
void ListDevices(const Arguments& arguments);

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_COMMANDS_H_
