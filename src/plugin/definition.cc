// Encodings that text files describe.

#include <filesystem>

#include "base/status.h"
#include "encoding/encoding.h"
#include "io/system/source.h"
#include "tfmt/plugin.h"

namespace tfmt {
namespace {

absl::StatusOr<Format> DefineFromFile(const std::string& path) {
  const std::string name = LowerCase(std::filesystem::path(path).stem().string());
  TFMT_ASSIGN_OR_RETURN(const auto file, Source::Open({{path}}, {.map = false, .writable = false}));
  // One byte past the limit is enough for the parser to refuse the file.
  const int64_t size = std::min<int64_t>(file->size(), kLongestDescription + 1);
  TFMT_ASSIGN_OR_RETURN(const Storage bytes, file->Read(0, size));
  const std::string description(TextOf(bytes));
  if (description.find('\0') != std::string::npos)
    return Invalid("it is not plain text; save it as UTF-8");
  TFMT_ASSIGN_OR_RETURN(const Encoding encoding, ParseEncoding(description));
  const absl::Status status = RegisterFormatKind(EncodedKind(name, "", description));
  absl::StatusOr<Format> format = MakeFormat(name, {});
  const bool is_defined = format.ok() && format->is_encoded() &&
                          PrintEncoding(*EncodingOf(*format)) == PrintEncoding(encoding);
  if (status.ok() || is_defined) return format;
  return Invalid(std::string(status.message()),
                 "; the format is named after the file, so rename that");
}

}  // namespace

absl::StatusOr<Format> DefineEncoding(const std::string& path) {
  return Within(Cat("cannot define a format from ", Quoted(path)), DefineFromFile(path));
}

}  // namespace tfmt
