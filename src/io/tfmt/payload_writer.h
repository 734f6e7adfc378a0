// Writing payloads with their checksums, to one file or across shards.

#ifndef TFMT_IO_TFMT_PAYLOAD_WRITER_H_
#define TFMT_IO_TFMT_PAYLOAD_WRITER_H_

#include <optional>
#include <vector>

#include "io/slabs.h"
#include "io/system/atomic_file.h"

namespace tfmt {

// Small enough to be hashed and then written while it is still in the cache.
inline constexpr int64_t kChecksumChunkBytes = int64_t{256} << 10;

// Calls a function on the bytes that it is given, in whole chunks and a last shorter one.
class Chunker {
 public:
  using Use = absl::FunctionRef<absl::Status(const std::byte*, int64_t)>;

  explicit Chunker(Use use) : use_(use) {}

  absl::Status Add(const std::byte* data, int64_t size);
  absl::Status Finish();

 private:
  Use use_;
  std::vector<std::byte> partial_;
};

// Does that for the bytes of `slabs`.
absl::Status ForEachChunk(Slabs slabs, Chunker::Use use);

// The size that shards get if the user asks for this one.
absl::StatusOr<std::optional<int64_t>> ShardBytes(std::optional<int64_t> asked);

class PayloadStream {
 public:
  // `shard_bytes` is a multiple of kShardGranule.
  PayloadStream(AtomicFile& file, std::optional<int64_t> shard_bytes)
      : file_(file), shard_bytes_(shard_bytes), size_(shard_bytes ? 0 : file.size()) {}

  // Pads with zeros to where a payload may start, and returns that offset.
  absl::StatusOr<int64_t> Align();
  absl::Status Append(const std::byte* data, int64_t bytes);

 private:
  AtomicFile& file_;
  std::optional<int64_t> shard_bytes_;
  int64_t size_;
};

}  // namespace tfmt

#endif  // TFMT_IO_TFMT_PAYLOAD_WRITER_H_
