#include "convert/diff_keys.h"

#include <algorithm>

#include "convert/output_metadata.h"
#include "io/archive/internals.h"
#include "io/file_limits.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/metadata_text.h"

namespace tfmt {
namespace {

// Adds each member that is no object, under a path such as "text_config.rope_theta".
void FlattenConfig(const Config& config, const std::string& prefix, int depth, Metadata& keys) {
  constexpr int kDeepest = 8;
  for (const auto& [key, json] : config.members()) {
    if (key == "dtype" || key == "torch_dtype") continue;
    if (json.starts_with('{') && depth < kDeepest) {
      FlattenConfig(config.Object(key), Cat(prefix, key, "."), depth + 1, keys);
    } else {
      keys[prefix + key] = MinifiedJson(json);
    }
  }
}

Metadata ConfigKeysOf(const Archive& archive) {
  Metadata keys;
  const ModelFolder* folder = ArchiveInternals::CatalogOf(archive).folder.get();
  if (folder == nullptr) return keys;
  Config config = folder->config;
  // A description that tfmt could not apply to the arrays is part of their meaning.
  if (ArchiveInternals::CatalogOf(archive).raw_because.empty()) TakeQuantization(config);
  FlattenConfig(config, "", 0, keys);
  const auto file = Source::Open({{folder->path + "/chat_template.jinja"}});
  if (file.ok() && (*file)->size() <= kMaxConfigBytes)
    keys["chat_template"] = TextOf((*file)->Read(0, (*file)->size()).value_or(Storage()));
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

std::vector<Difference> DiffKeys(const Archive& a, const Archive& b) {
  std::vector<Difference> differences;
  AddKeyDifferences(a.metadata(), b.metadata(), "metadata", differences);
  AddKeyDifferences(ConfigKeysOf(a), ConfigKeysOf(b), "config", differences);
  return differences;
}

}  // namespace tfmt
