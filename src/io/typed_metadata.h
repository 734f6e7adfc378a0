// Typed metadata as bytes and as text. GGUF files and .tfmt files store the pairs alike.

#ifndef TFMT_IO_TYPED_METADATA_H_
#define TFMT_IO_TYPED_METADATA_H_

#include "io/byte_reader.h"
#include "tfmt/metadata.h"

namespace tfmt {

// Checks `count` pairs and passes over them. The result has only the values that are not arrays, so
// that opening a model does not copy its tokenizer.
TypedMetadata SkimPairs(ByteReader& reader, uint64_t count);

// A function that decodes the `count` pairs at the start of `bytes`.
Catalog::MetadataDecoder PairsDecoder(Storage bytes, uint64_t count, uint32_t gguf_version,
                                      bool gguf_unpadded);

// The pairs without their count. Refuses what no reader would take.
absl::StatusOr<std::string> EncodeTypedPairs(const TypedMetadata& metadata);

absl::Status CheckGgufVersion(uint32_t version);

const MetadataValue* FindValue(const TypedMetadata& metadata, std::string_view key);
// The value of `key`, if that is one integer of any type.
std::optional<int64_t> FindInteger(const TypedMetadata& metadata, std::string_view key);
// Replaces the value of `key`, or adds the pair at the end.
void SetValue(TypedMetadata& metadata, const std::string& key, MetadataValue value);

Metadata AsText(const TypedMetadata& metadata);
// The pairs of `text`. Those that `before` has keep their places, and keep their types if their
// text is the same.
TypedMetadata AsTyped(const Metadata& text, const TypedMetadata& before = {});

}  // namespace tfmt

#endif  // TFMT_IO_TYPED_METADATA_H_
