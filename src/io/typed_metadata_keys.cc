// Finding and editing the pairs of typed metadata.

#include <algorithm>

#include "io/typed_metadata.h"

namespace tfmt {

const MetadataValue* FindValue(const TypedMetadata& metadata, std::string_view key) {
  for (const auto& [own, value] : metadata.pairs) {
    if (own == key) return &value;
  }
  return nullptr;
}

std::optional<int64_t> FindInteger(const TypedMetadata& metadata, std::string_view key) {
  const MetadataValue* value = FindValue(metadata, key);
  if (value == nullptr || value->is_array) return std::nullopt;
  return ParseInteger(value->ToString());
}

void SetValue(TypedMetadata& metadata, const std::string& key, MetadataValue value) {
  const auto found = std::find_if(metadata.pairs.begin(), metadata.pairs.end(),
                                  [&](const auto& pair) { return pair.first == key; });
  if (found == metadata.pairs.end()) {
    metadata.pairs.emplace_back(key, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

Metadata AsText(const TypedMetadata& metadata) {
  Metadata text;
  for (const auto& [key, value] : metadata.pairs) text[key] = value.ToString();
  return text;
}

TypedMetadata AsTyped(const Metadata& text, const TypedMetadata& before) {
  TypedMetadata typed = {{}, before.gguf_version, before.gguf_unpadded};
  Metadata rest = text;
  for (const auto& [key, value] : before.pairs) {
    const auto kept = rest.extract(key);
    if (!kept) continue;
    typed.pairs.emplace_back(
        key, kept.mapped() == value.ToString() ? value : MetadataValue{std::vector{kept.mapped()}});
  }
  for (const auto& [key, value] : rest)
    typed.pairs.emplace_back(key, MetadataValue{std::vector{value}});
  return typed;
}

}  // namespace tfmt
