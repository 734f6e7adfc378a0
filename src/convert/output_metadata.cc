#include "convert/output_metadata.h"

#include <algorithm>
#include <set>

#include "base/loss.h"
#include "convert/metadata_edits.h"
#include "convert/mixes/imatrix_file.h"
#include "io/archive/internals.h"
#include "io/foreign/gguf/gguf.h"
#include "io/foreign/metadata_text.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

// The pairs of `text`. Those that `before` has keep their places and their types.
absl::StatusOr<TypedMetadata> WithTypesOf(const Metadata& text, const TypedMetadata& before) {
  TypedMetadata typed = AsTyped(text, before);
  for (auto& [key, value] : typed.pairs) {
    const MetadataValue* old = FindValue(before, key);
    if (old == nullptr || old->TypeName() == value.TypeName()) continue;
    TFMT_ASSIGN_OR_RETURN(value, Within("metadata " + Quoted(key), ParseLike(text.at(key), *old)));
  }
  return typed;
}

void UpdateFileType(const Archive& input, const std::vector<Decision>& decisions,
                    TypedMetadata& metadata) {
  GgufFileType file_type;
  for (const Decision& decision : decisions) {
    const Catalog::Entry& entry = ArchiveInternals::EntryOf(input, decision.source);
    if (!decision.is_left_out() && !entry.attributes().unknown)
      file_type.Count(*entry.variants[0].layout, decision.layout());
  }
  file_type.Update(metadata);
}

// The record of an importance matrix replaces all of an earlier one.
void AddRecord(const TypedMetadata& record, bool with_types, TypedMetadata& metadata) {
  const auto is_of_imatrix = [](const auto& pair) { return IsImatrixKey(pair.first); };
  if (std::ranges::any_of(record.pairs, is_of_imatrix))
    std::erase_if(metadata.pairs, is_of_imatrix);
  for (const auto& [key, value] : record.pairs)
    SetValue(metadata, key, with_types ? value : MetadataValue{std::vector{value.ToString()}});
}

// The first key of the model's in `before` that `after` lacks and `unset` does not name.
std::optional<std::string> FirstDroppedKey(const TypedMetadata& before, const TypedMetadata& after,
                                           const std::vector<std::string>& unset) {
  std::set<std::string_view> kept(unset.begin(), unset.end());
  for (const auto& [key, value] : after.pairs) kept.insert(key);
  for (const auto& [key, value] : before.pairs) {
    if (!kept.contains(key) && !IsFileKey(key)) return key;
  }
  return std::nullopt;
}

}  // namespace

bool IsFileKey(std::string_view key) {
  constexpr std::string_view kKeys[] = {"format", "general.file_type", kAlignmentKey,
                                        "general.quantization_version", "_quantization_metadata"};
  return std::ranges::count(kKeys, key) > 0 || key.starts_with("split.") ||
         key.starts_with("quantize.");
}

absl::StatusOr<bool> ChooseMetadata(const Archive& input, const std::vector<Decision>& decisions,
                                    const TypedMetadata& record, const ConvertOptions& options,
                                    ExportTarget& target) {
  if (options.metadata && options.typed_metadata)
    return AsUsageError(Invalid("give metadata or typed metadata, not both"));
  const TypedMetadata before = input.metadata_in_place();
  const bool was_typed = ArchiveInternals::CatalogOf(input).typed_metadata != nullptr;
  TypedMetadata metadata;
  if (options.metadata) {
    TFMT_ASSIGN_OR_RETURN(metadata, WithTypesOf(*options.metadata, before));
  } else {
    metadata = options.typed_metadata.value_or(before);
  }
  const bool holds_types = target.type == FileType::kTfmt || target.type == FileType::kGguf;
  if (was_typed || options.typed_metadata) UpdateFileType(input, decisions, metadata);
  AddRecord(record, target.type == FileType::kGguf || (holds_types && was_typed), metadata);
  TFMT_RETURN_IF_ERROR(ApplyEdits(options, metadata, target));

  const bool is_given = options.metadata || options.typed_metadata || !options.set.empty();
  if ((target.type == FileType::kNpy || target.type == FileType::kNpz) && !is_given) {
    if (const std::optional<std::string> key = FirstDroppedKey(metadata, {}, {})) {
      TFMT_RETURN_IF_ERROR(CheckAllowed(target.allow, Loss::kMetadata,
                                        "npy and npz files have no place for metadata such as ",
                                        Quoted(*key)));
    }
    metadata = {};
  }
  const bool has_types =
      std::any_of(metadata.pairs.begin(), metadata.pairs.end(),
                  [](const auto& pair) { return pair.second.TypeName() != "text"; });
  const bool drops =
      FirstDroppedKey(before, metadata, options.unset) || (has_types && !holds_types);
  const bool is_cleared = options.metadata && metadata.pairs.empty();
  target.is_typed = options.typed_metadata || has_types || (was_typed && !is_cleared);
  target.metadata = target.is_typed ? std::move(metadata) : AsTyped(AsText(metadata));
  if (was_typed) target.input_metadata = before;
  RenameOriginalShapes(target);
  return drops;
}

}  // namespace tfmt
