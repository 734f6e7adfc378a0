// Handing out payloads, checked against their checksums.

#ifndef TFMT_IO_ARCHIVE_PAYLOAD_READER_H_
#define TFMT_IO_ARCHIVE_PAYLOAD_READER_H_

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "io/catalog.h"

namespace tfmt {

// Safe to use from many threads.
class PayloadReader {
 public:
  PayloadReader(const Catalog& catalog, bool verify)
      : catalog_(catalog), verify_(verify), verified_(catalog.checksums.size()) {}

  // The whole payload. While one result lives, later calls share its memory.
  absl::StatusOr<Storage> Read(size_t payload) const;

  // In two steps, for a part: memory for the payload, and then the chunks of it that `view`
  // touches.
  absl::StatusOr<Storage> Reserve(size_t payload) const;
  absl::Status Fill(size_t payload, const Tensor& view) const;

  // Checks the payload now, and keeps none of it in memory.
  absl::Status Verify(size_t payload) const;

 private:
  int64_t ChunkBytes() const;
  // Reads and checks `chunks` into `bytes`, which stands for the whole payload.
  absl::Status FillChunks(size_t payload, const std::vector<int64_t>& chunks,
                          std::byte* bytes) const;
  absl::Status FillChunk(const Catalog::Payload& payload, int64_t chunk, std::byte* place,
                         bool verify) const;

  const Catalog& catalog_;
  bool verify_;
  mutable std::vector<std::atomic<bool>> verified_;  // One per checksum, for mapped sources.
  mutable std::mutex mutex_;
  mutable std::unordered_map<size_t, std::pair<std::byte*, std::weak_ptr<void>>> in_memory_;
};

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_PAYLOAD_READER_H_
