// Comparing what two models say besides their tensors.

#ifndef TFMT_CONVERT_DIFF_KEYS_H_
#define TFMT_CONVERT_DIFF_KEYS_H_

#include <vector>

#include "io/foreign/folder/config.h"
#include "tfmt/diff.h"

namespace tfmt {

// The JSON of each member that is no object, under a path such as "text_config.rope_theta".
Metadata FlatConfig(const Config& config);

// Adds the keys of the metadata that both sides have with different texts, except those that
// conversions update. Returns whether the two sides have exactly the same keys and texts.
bool DiffMetadata(const Archive& a, const Archive& b, std::vector<Difference>& differences);
// Adds such keys of two folders' configs.
void DiffConfigs(const Archive& a, const Archive& b, std::vector<Difference>& differences);

}  // namespace tfmt

#endif  // TFMT_CONVERT_DIFF_KEYS_H_
