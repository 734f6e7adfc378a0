// What the commands need Python for. The command that pip installs runs inside Python, and has it.

#ifndef TFMT_TOOLS_CLI_PYTHON_H_
#define TFMT_TOOLS_CLI_PYTHON_H_

#include <functional>
#include <string>

#include "cli/commands.h"
#include "cli/support.h"
#include "tfmt/archive.h"

namespace tfmt::cli {

// Each call throws a Failure if it fails.
struct Python {
  std::function<Archive(const std::string& url)> open;
  // The input as llama.cpp's converter, or the way back, makes it.
  std::function<Archive(const Archive& input, const Arguments& arguments)> follow_converter;
};

// Throws if the command runs without Python. `what` names the thing that needs it.
inline const Python& PythonFor(std::string_view what, const Arguments& arguments) {
  if (arguments.python != nullptr) return *arguments.python;
  throw Failure(Failure::kBadUsage,
                Cat(what,
                    " needs Python, which this program lacks; use the tfmt command that pip "
                    "installs, or 'python -m tfmt'"));
}

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_PYTHON_H_
