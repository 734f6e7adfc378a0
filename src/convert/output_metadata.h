// The metadata that the output of a conversion gets.

#ifndef TFMT_CONVERT_OUTPUT_METADATA_H_
#define TFMT_CONVERT_OUTPUT_METADATA_H_

#include "convert/decision.h"
#include "io/foreign/export.h"
#include "tfmt/convert.h"

namespace tfmt {

// Sets the metadata of `target`, whose type and allowed losses are set: that of the options, or
// else the input's, with the `record` of the Decisions and the options' edits. It is typed if
// either is. Returns whether it lacks something of the input's that the user did not name.
absl::StatusOr<bool> ChooseMetadata(const Archive& input, const std::vector<Decision>& decisions,
                                    const TypedMetadata& record, const ConvertOptions& options,
                                    ExportTarget& target);

// Whether a key of metadata describes the file and not the model, so that conversions update it.
bool IsFileKey(std::string_view key);

}  // namespace tfmt

#endif  // TFMT_CONVERT_OUTPUT_METADATA_H_
