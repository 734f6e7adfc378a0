// Asking oneDNN for layouts in a process of its own.

#ifndef TFMT_TOOLS_CLI_CHILD_CHOOSER_H_
#define TFMT_TOOLS_CLI_CHILD_CHOOSER_H_

#include <memory>
#include <string>

#include "tfmt/pack.h"

namespace tfmt::cli {

// A chooser that runs `chooser` in a child, under the ISA of `target` ("onednn" or "onednn:ISA").
// oneDNN takes its ISA once per process, so this is how one file gets the layouts of several. This
// process must not have used oneDNN.
std::unique_ptr<LayoutChooser> ChooseInChild(std::unique_ptr<LayoutChooser> chooser,
                                             std::string target);

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_CHILD_CHOOSER_H_
