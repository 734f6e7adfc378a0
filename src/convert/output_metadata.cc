#include "convert/output_metadata.h"

#include <algorithm>
#include <set>

#include "core/status.h"
#include "io/archive/internals.h"
#include "io/foreign/gguf/gguf.h"
#include "io/typed_metadata.h"

namespace tfmt {

absl::StatusOr<Warnings> ChooseMetadata(const Archive& input, const ConvertOptions& options,
                                        ExportTarget& target) {
  if (options.metadata && options.typed_metadata)
    return AsUsageError(Invalid("give metadata or typed metadata, not both"));
  target.typed_metadata = options.typed_metadata;
  const bool clears = options.metadata && options.metadata->empty();
  if (!options.typed_metadata && !clears && ArchiveInternals::CatalogOf(input).typed_metadata) {
    TFMT_ASSIGN_OR_RETURN(target.typed_metadata, input.typed_metadata());
    if (options.metadata)
      target.typed_metadata = AsTyped(*options.metadata, *target.typed_metadata);
  }
  target.input_metadata = ArchiveInternals::CatalogOf(input).typed_metadata;
  RenameOriginalShapes(target);
  if (!target.typed_metadata)
    target.metadata = options.metadata ? *options.metadata : input.metadata();
  const bool given = options.metadata || options.typed_metadata;
  const bool has_some =
      target.typed_metadata ? !target.typed_metadata->pairs.empty() : !target.metadata.empty();
  if (given || !has_some || (target.type != FileType::kNpy && target.type != FileType::kNpz))
    return Warnings();
  target.metadata.clear();
  target.typed_metadata.reset();
  return Warnings{"npy and npz files have no place for metadata, so it was left out"};
}

bool DropsMetadata(const Archive& input, const ExportTarget& target) {
  if (!ArchiveInternals::CatalogOf(input).typed_metadata) return false;
  const absl::StatusOr<TypedMetadata> before = input.typed_metadata();
  if (!before.ok() || !target.typed_metadata) return true;
  std::set<std::string_view> keys;
  for (const auto& [key, value] : target.typed_metadata->pairs) keys.insert(key);
  return std::any_of(before->pairs.begin(), before->pairs.end(),
                     [&](const auto& pair) { return !keys.contains(pair.first); });
}

absl::StatusOr<ArchiveWriter> CreateWriter(const ExportTarget& target) {
  TFMT_ASSIGN_OR_RETURN(ArchiveWriter writer,
                        ArchiveWriter::Create(target.path, target.metadata, target.shard_size));
  if (target.typed_metadata) TFMT_RETURN_IF_ERROR(writer.SetTypedMetadata(*target.typed_metadata));
  return writer;
}

}  // namespace tfmt
