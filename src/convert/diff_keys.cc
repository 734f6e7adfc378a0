#include "convert/diff_keys.h"

#include <algorithm>

#include "convert/output_metadata.h"
#include "io/archive/internals.h"
#include "io/file_limits.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/metadata_text.h"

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

// Long texts are shown from shortly before their first difference.
std::string TextsAgainst(std::string_view a, std::string_view b) {
  constexpr size_t kContext = 16;
  size_t same = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
  same = same > 2 * kContext ? same - kContext : 0;
  while (same > 0 && (a[same] & 0xC0) == 0x80) --same;
  return Cat(same > 0 ? Cat("from byte ", same, ", ") : "", Quoted(a.substr(same)), " against ",
             Quoted(b.substr(same)));
}

void AddKeyDifferences(const Metadata& a, const Metadata& b, const std::string& reason,
                       std::vector<Difference>& differences) {
  for (const auto& [key, text] : a) {
    const auto other = b.find(key);
    if (other == b.end() || other->second == text || (reason == "metadata" && IsFileKey(key)))
      continue;
    differences.push_back({key, reason, Cat(reason, " ", TextsAgainst(text, other->second))});
  }
}

}  // namespace

Metadata FlatConfig(const Config& config) {
  Metadata keys;
  FlattenConfig(config, "", 0, keys);
  return keys;
}

std::vector<Difference> DiffKeys(const Archive& a, const Archive& b) {
  std::vector<Difference> differences;
  AddKeyDifferences(a.metadata(), b.metadata(), "metadata", differences);
  AddKeyDifferences(ConfigKeysOf(a), ConfigKeysOf(b), "config", differences);
  return differences;
}

}  // namespace tfmt
