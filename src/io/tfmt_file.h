// The header of a .tfmt file, and the names of its shards. docs/file-format.md specifies them.

#ifndef TFMT_IO_TFMT_FILE_H_
#define TFMT_IO_TFMT_FILE_H_

#include <string>
#include <string_view>
#include <vector>

#include "io/catalog.h"

namespace tfmt {

inline constexpr std::string_view kTfmtMagic = "\x89TFMT\r\n\x1a";
inline constexpr std::string_view kShardExtension = ".tfmtshard";
inline constexpr int64_t kHeaderBytes = 64;
inline constexpr int64_t kPayloadAlignment = 64;

std::string EncodeHeader(int64_t index_offset, std::string_view index, bool sharded);

// `file` starts with the magic. The catalog has no sources yet.
absl::StatusOr<Catalog> ReadTfmtCatalog(const Source& file);

// "model.tfmt.TOKEN-00003.tfmtshard", and back to "model.tfmt".
std::string ShardName(const std::string& manifest, const std::string& token, int64_t number);
std::string_view ManifestOfShard(std::string_view name);

// The file names of the shards, if `path` is a whole manifest.
std::vector<std::string> ShardsListedIn(const std::string& path);

}  // namespace tfmt

#endif  // TFMT_IO_TFMT_FILE_H_
