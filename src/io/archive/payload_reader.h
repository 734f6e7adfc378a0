// Handing out payloads, checked against their checksums.

#ifndef TFMT_IO_ARCHIVE_PAYLOAD_READER_H_
#define TFMT_IO_ARCHIVE_PAYLOAD_READER_H_

#include <atomic>
#include <vector>

#include "io/archive/tensor_cache.h"
#include "io/catalog.h"

namespace tfmt {

// Safe to use from many threads.
class PayloadReader {
 public:
  enum class Use {
    // The bytes go to the user, who may write to them if the archive is writable.
    kLend,
    // tfmt only reads them. They show earlier writes, and Archive::Release works on them.
    kPeek,
  };

  PayloadReader(const Catalog& catalog, const OpenOptions& options)
      : catalog_(catalog),
        verify_(options.checksums != Checksums::kNever),
        verified_(catalog.checksums.size()),
        lent_(catalog.payloads.size()) {}

  // Whether the payload is mapped, at an address that is a multiple of `alignment`.
  bool LiesAligned(size_t payload, int alignment) const;

  // The whole payload: as it lies if it LiesAligned, and else a copy that later calls share.
  absl::StatusOr<Storage> Read(size_t payload, Use use, int alignment = 1) const;

  // In two steps, for a part: memory for the payload, and then the chunks of it that `view`
  // touches.
  struct Room {
    Storage bytes;
    bool filled;
  };
  absl::StatusOr<Room> Reserve(size_t payload, Use use) const;
  absl::Status Fill(size_t payload, const Room& room, const Tensor& view) const;

  // The range, from the payload's start, that reading its bytes from `low` to `high` takes.
  std::pair<int64_t, int64_t> RangeAround(size_t payload, int64_t low, int64_t high) const;
  // Reads and checks such a range. `place` is where it lies if it is mapped, and else room for it.
  absl::Status FillRange(size_t payload, std::pair<int64_t, int64_t> range, std::byte* place) const;

  // Runs `read`, which touches the bytes of the entry. A file that is cut off gives an error.
  absl::Status Guarded(const Catalog::Entry& entry, absl::FunctionRef<absl::Status()> read) const;

  // Checks the payload as the file has it now, and keeps none of it in memory.
  absl::Status Verify(size_t payload) const;

  // Whether the user has written other bytes than the file's into the payload.
  bool IsEdited(const Catalog::Entry& entry, size_t payload) const;

  // The copies that are in use or were written, by payload.
  const TensorCache& copies() const { return copies_; }

 private:
  int64_t ChunkBytes() const;
  absl::Status Guarded(const Catalog::Payload& payload,
                       absl::FunctionRef<absl::Status()> read) const;
  const Source& SourceFor(size_t payload, Use use) const;
  absl::StatusOr<Storage> ReadFresh(size_t payload, const Source& source) const;
  // Reads and checks `chunks` into `bytes`, which stands for the payload from the chunk `first` on.
  absl::Status FillChunks(size_t payload, const std::vector<int64_t>& chunks, std::byte* bytes,
                          int64_t first = 0) const;
  // The most chunks that one read takes.
  int64_t LongestRun(const Catalog::Payload& payload) const;
  // Reads `count` chunks from `first` on. With `again` it checks even those that were checked
  // before.
  absl::Status FillRun(const Catalog::Payload& payload, int64_t first, int64_t count,
                       std::byte* place, bool again) const;

  const Catalog& catalog_;
  bool verify_;
  mutable std::vector<std::atomic<bool>> verified_;  // One per checksum, for mapped sources.
  mutable std::vector<std::atomic<bool>> lent_;      // One per payload.
  TensorCache copies_;
};

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_PAYLOAD_READER_H_
