// Saving a GGUF model, in one file or split into several, as one commit.

#ifndef TFMT_IO_FOREIGN_GGUF_SPLITS_H_
#define TFMT_IO_FOREIGN_GGUF_SPLITS_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/foreign/export.h"

namespace tfmt {

using GgufFileWriter =
    absl::FunctionRef<absl::Status(TemporaryFile&, const TypedMetadata&, absl::Span<const Export>)>;

// The keys that the split `number` has. The `splits` are as CutIntoShards gives them.
TypedMetadata MetadataOfSplit(const TypedMetadata& metadata,
                              const std::vector<absl::Span<const Export>>& splits, int64_t number);

// Refuses a target that cannot take a model in `count` files, since an old model of that name would
// be lost or stay beside it. It writes nothing.
absl::Status CheckSplitsTarget(const ExportTarget& target, int64_t count);

// Calls `write` for each of the `splits`, of which there is at least one. Returns notes for the
// user.
absl::StatusOr<std::vector<std::string>> SaveGgufFiles(
    const ExportTarget& target, const TypedMetadata& metadata,
    const std::vector<absl::Span<const Export>>& splits, GgufFileWriter write);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_GGUF_SPLITS_H_
