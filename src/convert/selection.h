// Which tensors a conversion takes, and what it calls them.

#ifndef TFMT_CONVERT_SELECTION_H_
#define TFMT_CONVERT_SELECTION_H_

#include <string>
#include <vector>

#include "tfmt/convert.h"

namespace tfmt {

// Two lists of one length, in the order of the file.
struct Selection {
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
};

// Applies the rules' `only`, `exclude` and `renames` to `names`.
absl::StatusOr<Selection> SelectTensors(const std::vector<std::string>& names, const Rules& rules);

}  // namespace tfmt

#endif  // TFMT_CONVERT_SELECTION_H_
