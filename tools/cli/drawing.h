// A picture of which element lies where.

#ifndef TFMT_TOOLS_CLI_DRAWING_H_
#define TFMT_TOOLS_CLI_DRAWING_H_

#include <string>
#include <vector>

#include "tfmt/layout.h"

namespace tfmt::cli {

// The lines of a grid with one cell per slot of the span, cut short if that is large.
std::vector<std::string> DrawLayout(const Layout& layout);

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_DRAWING_H_
