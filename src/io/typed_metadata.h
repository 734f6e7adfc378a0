// Typed metadata as bytes and as text. GGUF files and .tfmt files store the pairs alike.

#ifndef TFMT_IO_TYPED_METADATA_H_
#define TFMT_IO_TYPED_METADATA_H_

#include "absl/functional/function_ref.h"
#include "io/byte_reader.h"
#include "tfmt/metadata.h"

namespace tfmt {

// A text or an array that was checked and left where it lies.
struct ItemsInFile {
  Storage bytes;  // All of the value but its own type.
  uint64_t count;
};

// Takes a long text or a run of bytes piece by piece.
using TextSink = absl::FunctionRef<void(std::string_view)>;

// Checks `count` pairs and passes over them. Texts and arrays stay in the reader's bytes, so that
// opening or converting a model does not copy its tokenizer.
TypedMetadata SkimPairs(ByteReader& reader, uint64_t count);

// Returns `metadata` with the items of every value in memory.
absl::StatusOr<TypedMetadata> WithAllItems(TypedMetadata metadata);

// The pairs without their count. Refuses what no reader would take.
absl::StatusOr<std::string> EncodeTypedPairs(const TypedMetadata& metadata);
// Gives those bytes to `sink`. It checks only the form of each value.
absl::Status WriteTypedPairs(const TypedMetadata& metadata, TextSink sink);

// Gives `value.ToString(most_items)` to `sink`.
void WriteValueText(const MetadataValue& value, size_t most_items, TextSink sink);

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
