#include "io/tfmt/payload_writer.h"

#include <cassert>

#include "base/arithmetic.h"
#include "io/file_limits.h"
#include "io/tfmt/tfmt_file.h"

namespace tfmt {

absl::Status Chunker::Add(const std::byte* data, int64_t size) {
  for (int64_t at = 0, length = 0; at < size; at += length) {
    length = std::min(kChecksumChunkBytes - std::ssize(partial_), size - at);
    if (length == kChecksumChunkBytes) {
      TFMT_RETURN_IF_ERROR(use_(data + at, length));
      continue;
    }
    partial_.insert(partial_.end(), data + at, data + at + length);
    if (std::ssize(partial_) == kChecksumChunkBytes) TFMT_RETURN_IF_ERROR(Finish());
  }
  return absl::OkStatus();
}

absl::Status Chunker::Finish() {
  if (partial_.empty()) return absl::OkStatus();
  absl::Status status = use_(partial_.data(), std::ssize(partial_));
  partial_.clear();
  return status;
}

absl::Status ForEachChunk(Slabs slabs, Chunker::Use use) {
  Chunker chunker(use);
  TFMT_RETURN_IF_ERROR(
      slabs.ForEach([&](const Storage& slab) { return chunker.Add(slab.data, slab.size_bytes); }));
  return chunker.Finish();
}

absl::StatusOr<std::optional<int64_t>> ShardBytes(std::optional<int64_t> asked) {
  if (!asked) return asked;
  if (*asked < kShardGranule)
    return Invalid("a shard must have room for ", kShardGranule, " bytes");
  return *asked / kShardGranule * kShardGranule;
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
