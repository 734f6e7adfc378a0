// The header and the index of a .tfmt file. docs/file-format.md specifies them.

#ifndef TFMT_IO_TFMT_FILE_H_
#define TFMT_IO_TFMT_FILE_H_

#include <string>
#include <string_view>

#include "io/catalog.h"

namespace tfmt {

inline constexpr std::string_view kTfmtMagic = "\x89TFMT\r\n\x1a";
inline constexpr int64_t kHeaderBytes = 64;
inline constexpr int64_t kPayloadAlignment = 64;

uint64_t Checksum(const void* data, int64_t bytes);

// Refuses a catalog too large for a FlatBuffer.
absl::StatusOr<std::string> EncodeIndex(const Catalog& catalog);
std::string EncodeHeader(int64_t index_offset, std::string_view index);

// `file` starts with the magic.
absl::StatusOr<Catalog> ReadTfmtCatalog(const Storage& file);

}  // namespace tfmt

#endif  // TFMT_IO_TFMT_FILE_H_
