// Comparing what two models say besides their tensors.

#ifndef TFMT_CONVERT_DIFF_KEYS_H_
#define TFMT_CONVERT_DIFF_KEYS_H_

#include <vector>

#include "io/foreign/folder/config.h"
#include "tfmt/diff.h"

namespace tfmt {

// The JSON of each member that is no object, under a path such as "text_config.rope_theta".
Metadata FlatConfig(const Config& config);

// The keys of the metadata, and of folders' configs, that both sides have with different texts. The
// keys that conversions update are left out.
std::vector<Difference> DiffKeys(const Archive& a, const Archive& b);

}  // namespace tfmt

#endif  // TFMT_CONVERT_DIFF_KEYS_H_
