// --set and --unset.

#ifndef TFMT_CONVERT_METADATA_EDITS_H_
#define TFMT_CONVERT_METADATA_EDITS_H_

#include "io/foreign/export.h"
#include "tfmt/convert.h"

namespace tfmt {

// Edits `metadata`. A folder's runtimes read no metadata, so for a folder an edit goes to the
// config if that has its key, and the chat template goes to its file. Those two change `target`.
absl::Status ApplyEdits(const ConvertOptions& options, TypedMetadata& metadata,
                        ExportTarget& target);

}  // namespace tfmt

#endif  // TFMT_CONVERT_METADATA_EDITS_H_
