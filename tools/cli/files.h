// What the commands that read and write files share.

#ifndef TFMT_TOOLS_CLI_FILES_H_
#define TFMT_TOOLS_CLI_FILES_H_

#include <string>

#include "cli/commands.h"
#include "cli/json.h"
#include "tfmt/archive.h"

namespace tfmt::cli {

Archive OpenInput(const std::string& path, const Arguments& arguments);

// Refuses an `output`, given with `flag`, that is the file `kept`.
void CheckOtherFile(std::string_view flag, const std::string& output, const std::string& kept);

// The bits that the first variant takes for each element, with its padding, scales and zero points.
// NaN if there are no elements.
double BitsPerWeight(const StoredTensor& stored);

// One tensor of `tfmt inspect --json`.
Json::Members DescribeTensor(const Archive& archive, const std::string& name);

// Says what was written; as JSON, with `more` added.
void ReportWritten(const Arguments& arguments, Json::Members more = {});

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_FILES_H_
