// The metadata that the output of a conversion gets.

#ifndef TFMT_CONVERT_OUTPUT_METADATA_H_
#define TFMT_CONVERT_OUTPUT_METADATA_H_

#include "io/foreign/export.h"
#include "tfmt/convert.h"

namespace tfmt {

// Sets the metadata of `target`, whose type is set: that of the options, or else the input's. It is
// typed if either is and the type of file can hold that. Returns a warning if it is left out.
absl::StatusOr<Warnings> ChooseMetadata(const Archive& input, const ConvertOptions& options,
                                        ExportTarget& target);

// Whether the input has typed metadata with a key that `target` lacks.
bool DropsMetadata(const Archive& input, const ExportTarget& target);

// A writer with the path, the shard size and the metadata of `target`.
absl::StatusOr<ArchiveWriter> CreateWriter(const ExportTarget& target);

}  // namespace tfmt

#endif  // TFMT_CONVERT_OUTPUT_METADATA_H_
