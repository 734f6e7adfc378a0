#include "io/tfmt/payload_writer.h"

#include <cassert>

#include "base/arithmetic.h"
#include "io/file_limits.h"
#include "io/tfmt/tfmt_file.h"

namespace tfmt {

absl::Status ForEachChunk(Slabs slabs,
                          absl::FunctionRef<absl::Status(const std::byte*, int64_t)> use) {
  std::vector<std::byte> partial;
  TFMT_RETURN_IF_ERROR(slabs.ForEach([&](const Storage& slab) -> absl::Status {
    for (int64_t at = 0, length = 0; at < slab.size_bytes; at += length) {
      length = std::min(kChecksumChunkBytes - std::ssize(partial), slab.size_bytes - at);
      if (length == kChecksumChunkBytes) {
        TFMT_RETURN_IF_ERROR(use(slab.data + at, length));
        continue;
      }
      partial.insert(partial.end(), slab.data + at, slab.data + at + length);
      if (std::ssize(partial) < kChecksumChunkBytes) continue;
      TFMT_RETURN_IF_ERROR(use(partial.data(), kChecksumChunkBytes));
      partial.clear();
    }
    return absl::OkStatus();
  }));
  return partial.empty() ? absl::OkStatus() : use(partial.data(), std::ssize(partial));
}

absl::StatusOr<int64_t> PayloadStream::Align() {
  constexpr std::byte kZeros[kPayloadAlignment] = {};
  TFMT_RETURN_IF_ERROR(Append(kZeros, RoundUp(size_, kPayloadAlignment) - size_));
  return size_;
}

absl::Status PayloadStream::Append(const std::byte* data, int64_t bytes) {
  assert(shard_bytes_.value_or(0) % kShardGranule == 0);
  while (bytes > 0) {
    int64_t length = bytes;
    TemporaryFile* target = &file_;
    if (shard_bytes_) {
      if (size_ == *shard_bytes_ * std::ssize(file_.shards())) {
        TFMT_RETURN_IF_ERROR(CheckLimit(file_.shards().size() + 1, kMaxShards, "shards"));
        TFMT_RETURN_IF_ERROR(file_.AddShard());
      }
      target = file_.shards().back().get();
      length = std::min(bytes, *shard_bytes_ - target->size());
    }
    TFMT_RETURN_IF_ERROR(target->Append(data, length));
    size_ += length;
    data += length;
    bytes -= length;
  }
  return absl::OkStatus();
}

}  // namespace tfmt
