// The header of a .tfmt file, and the names of its shards. docs/file-format.md specifies them.
//
// A file with one tensor of 100 bytes has the header at byte 0, the payload at byte 64, and the
// index at byte 192, the next multiple of 64. A writer appends payloads as they come, appends the
// index, and then goes back to fill in the header. A reader verifies the header and the index
// against their checksums, and decodes the index into a Catalog.

#ifndef TFMT_IO_TFMT_TFMT_FILE_H_
#define TFMT_IO_TFMT_TFMT_FILE_H_

#include <string>
#include <string_view>
#include <vector>

#include "io/catalog.h"
#include "io/system/atomic_file.h"

namespace tfmt {

inline constexpr std::string_view kTfmtMagic = "\x89TFMT\r\n\x1a";
inline constexpr std::string_view kShardExtension = ".tfmtshard";
inline constexpr int64_t kHeaderBytes = 64;
inline constexpr int64_t kPayloadAlignment = 64;

// The metadata key by which a part names its save.
inline constexpr std::string_view kSaveIdKey = "tfmt.save_id";

// Ends `file`, which has room for its header and then its payloads, with the index of `catalog`.
// Zeros after the index bring the file's size to a multiple of `granule`.
absl::Status CommitArchive(AtomicFile& file, Catalog& catalog, int64_t granule);

// `file` starts with the magic. The catalog has no sources yet.
absl::StatusOr<Catalog> ReadTfmtCatalog(const Source& file);

// "model.tfmt.TOKEN-00003.tfmtshard", and back to "model.tfmt".
std::string ShardName(const std::string& manifest, const std::string& token, int64_t number);
std::string_view ManifestOfShard(std::string_view name);

// "model.tfmt.00003.tfmtpart": a shard until its archive is complete.
std::string PartName(const std::string& path, int number);

// The file names of the shards, if `path` is a whole manifest.
std::vector<std::string> ShardsListedIn(const std::string& path);

// Any file may replace a sharded archive, so every save needs this.
inline constexpr ShardScheme kTfmtShards = {ShardName, ManifestOfShard, ShardsListedIn};

}  // namespace tfmt

#endif  // TFMT_IO_TFMT_TFMT_FILE_H_
