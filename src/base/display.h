// Reading what users type, and showing their text safely. Safe to call from many threads.

#ifndef TFMT_BASE_DISPLAY_H_
#define TFMT_BASE_DISPLAY_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/format.h"

namespace tfmt {

// `text` with everything that a terminal would act on, and invalid UTF-8, written as escapes.
std::string Printable(std::string_view text);

// Printable text in quotes, cut short if it is long. Messages name tensors and paths so.
std::string Quoted(std::string_view text);

// A JSON string literal. Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view text);

// A size for people to read: "912 B", "46.8 MB".
std::string SizeText(int64_t bytes);

// "; did you mean 'x'?" for the nearest candidate, or "" if none is near.
std::string Suggestion(std::string_view text, const std::vector<std::string>& candidates);

// Reads "2,17,5,3", "2x17x5x3", "2 17 5 3", "(2, 17, 5, 3)" or "[2,17,5,3]". Empty text is rank 0.
absl::StatusOr<Dims> ParseDims(std::string_view text);

// The syntax "name(key=value,...)", which formats and rules share.
struct NameWithParams {
  std::string name;
  FormatParams params;
};

// The brackets may be left out, spaces are ignored, and a value may hold brackets of its own.
absl::StatusOr<NameWithParams> ParseNameWithParams(std::string_view text);

}  // namespace tfmt

#endif  // TFMT_BASE_DISPLAY_H_
