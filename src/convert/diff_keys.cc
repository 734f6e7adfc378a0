#include "convert/diff_keys.h"

#include <algorithm>

#include "convert/output_metadata.h"
#include "io/archive/internals.h"
#include "io/file_limits.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/metadata_text.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

void FlattenConfig(const Config& config, const std::string& prefix, int depth, Metadata& keys) {
  constexpr int kDeepest = 8;
  for (const auto& [key, json] : config.members()) {
    if (json.starts_with('{') && depth < kDeepest) {
      FlattenConfig(config.Object(key), Cat(prefix, key, "."), depth + 1, keys);
    } else {
      keys[prefix + key] = MinifiedJson(json);
    }
  }
}

// The template's own file comes before the tokenizer's config, as it does for transformers.
std::optional<std::string> ChatTemplateIn(const std::string& folder) {
  const auto file = Source::Open({{folder + "/chat_template.jinja"}});
  if (file.ok() && (*file)->size() <= kMaxConfigBytes)
    return std::string(TextOf((*file)->Read(0, (*file)->size()).value_or(Storage())));
  const Config tokenizer = Config::Read(folder + "/tokenizer_config.json").value_or(Config());
  const std::string_view json = tokenizer.Json("chat_template");
  if (SaysNothing(json)) return std::nullopt;
  const absl::StatusOr<MetadataValue> texts =
      ParseLike(Cat("[", json, "]"), *EmptyValueOfType("text[]"));
  return texts.ok() ? std::get<std::vector<std::string>>(texts->items)[0] : MinifiedJson(json);
}

Metadata ConfigKeysOf(const Archive& archive) {
  const Catalog& catalog = ArchiveInternals::CatalogOf(archive);
  if (catalog.folder == nullptr) return {};
  Config config = catalog.folder->config;
  // A description that tfmt could not apply to the arrays is part of their meaning.
  if (catalog.raw_because.empty()) TakeQuantization(config);
  Metadata keys = FlatConfig(config);
  std::erase_if(keys, [](const auto& pair) {
    const std::string path = "." + pair.first;
    return path.ends_with(".dtype") || path.ends_with(".torch_dtype");
  });
  if (auto text = ChatTemplateIn(catalog.folder->path)) keys["chat_template"] = *std::move(text);
  return keys;
}

// Returns how the texts of two values differ, or nothing if they do not. Long texts are shown from
// shortly before their first difference. Only the first text is ever whole in memory.
std::optional<std::string> TextsAgainst(const MetadataValue& a, const MetadataValue& b) {
  constexpr size_t kContext = 16;
  constexpr size_t kShown = 256;
  if (a.in_file != nullptr && b.in_file != nullptr && a.is_array == b.is_array &&
      TextOf(a.in_file->bytes) == TextOf(b.in_file->bytes)) {
    return std::nullopt;
  }
  const std::string whole = a.ToString();
  const std::string_view ours = whole;
  size_t same = 0;
  std::string theirs;  // From the first difference on.
  WriteValueText(b, SIZE_MAX, [&](std::string_view piece) {
    if (theirs.empty()) {
      const size_t count = std::ranges::mismatch(piece, ours.substr(same)).in1 - piece.begin();
      same += count;
      piece.remove_prefix(count);
    }
    if (theirs.size() < kShown) theirs += piece.substr(0, kShown);
  });
  if (same == ours.size() && theirs.empty()) return std::nullopt;
  size_t from = same > 2 * kContext ? same - kContext : 0;
  while (from > 0 && (ours[from] & 0xC0) == 0x80) --from;
  return Cat(from > 0 ? Cat("from byte ", from, ", ") : "", Quoted(ours.substr(from)), " against ",
             Quoted(Cat(ours.substr(from, same - from), theirs)));
}

using ValuesByKey = std::map<std::string_view, const MetadataValue*>;

ValuesByKey ByKey(const TypedMetadata& metadata) {
  ValuesByKey values;
  for (const auto& [key, value] : metadata.pairs) values[key] = &value;
  return values;
}

// Returns whether the two have the same keys, with the same texts.
bool AddKeyDifferences(const TypedMetadata& a, const TypedMetadata& b, const std::string& reason,
                       std::vector<Difference>& differences) {
  const ValuesByKey theirs = ByKey(b);
  size_t equal = 0;
  for (const auto& [key, value] : ByKey(a)) {
    const auto other = theirs.find(key);
    if (other == theirs.end()) continue;
    const std::optional<std::string> texts = TextsAgainst(*value, *other->second);
    if (!texts) {
      ++equal;
    } else if (reason != "metadata" || !IsFileKey(key)) {
      differences.push_back({std::string(key), reason, Cat(reason, " ", *texts)});
    }
  }
  return equal == a.pairs.size() && equal == b.pairs.size();
}

}  // namespace

Metadata FlatConfig(const Config& config) {
  Metadata keys;
  FlattenConfig(config, "", 0, keys);
  return keys;
}

bool DiffMetadata(const Archive& a, const Archive& b, std::vector<Difference>& differences) {
  return AddKeyDifferences(a.metadata_in_place(), b.metadata_in_place(), "metadata", differences);
}

void DiffConfigs(const Archive& a, const Archive& b, std::vector<Difference>& differences) {
  AddKeyDifferences(AsTyped(ConfigKeysOf(a)), AsTyped(ConfigKeysOf(b)), "config", differences);
}

}  // namespace tfmt
