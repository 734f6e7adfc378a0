// Reading a value of metadata, or of a config, from the text that a user typed.

#ifndef TFMT_IO_FOREIGN_METADATA_TEXT_H_
#define TFMT_IO_FOREIGN_METADATA_TEXT_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tfmt/metadata.h"

namespace tfmt {

// A value with no items, of a type such as "u32" or "text[]".
std::optional<MetadataValue> EmptyValueOfType(std::string_view type);

// `text` as a value of the type of `like`. An array is written as JSON.
absl::StatusOr<MetadataValue> ParseLike(std::string_view text, const MetadataValue& like);

// `text` as JSON of the same kind as `like`, which is JSON too.
absl::StatusOr<std::string> JsonLike(std::string_view text, std::string_view like);

// JSON with no spaces between its parts.
std::string MinifiedJson(std::string_view json);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_METADATA_TEXT_H_
