// Reading what users type.

#ifndef TFMT_TOOLS_CLI_ARGUMENTS_H_
#define TFMT_TOOLS_CLI_ARGUMENTS_H_

#include <optional>
#include <string>
#include <vector>

#include "tfmt/convert.h"

namespace tfmt::cli {

// `text` in lower case, without the spaces around it.
std::string Normalized(const std::string& text);

// The value of a flag such as --shard-size, in bytes.
std::optional<int64_t> ParseSizeOption(const std::string& flag,
                                       const std::optional<std::string>& text);

std::vector<Rule> ParseRules(const std::vector<std::string>& texts);

// Caps oneDNN as `target` says, which is "onednn" or "onednn:ISA".
void ChooseIsa(const std::string& target);

// Splits "LIBRARY:ISA" or "LIBRARY". The library is given in lower case.
std::pair<std::string, std::optional<std::string>> ParseTarget(const std::string& target);

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_ARGUMENTS_H_
