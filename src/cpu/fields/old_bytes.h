// The bytes that a write has overwritten, so that it can be undone.
#ifndef TFMT_CPU_FIELDS_OLD_BYTES_H_
#define TFMT_CPU_FIELDS_OLD_BYTES_H_

#include <mutex>

#include "cpu/fields/band.h"
#include "tfmt/tensor.h"

namespace tfmt {

class OldBytes {
 public:
  // It expects to keep about `bytes`. Each copy starts at a cache line, which takes a little more.
  explicit OldBytes(int64_t bytes) : block_bytes_(bytes + bytes / 16) {}

  // Call it before `band` is written. Many threads may, for bands that share no byte.
  absl::Status Keep(const Band& band);
  void Restore() const;

 private:
  absl::Status Keep(ByteLines lines);
  // Notes `lines`, and returns the place for their copy.
  absl::StatusOr<uint8_t*> Note(const ByteLines& lines);

  std::mutex mutex_;
  int64_t block_bytes_;
  std::vector<Storage> blocks_;
  int64_t used_ = 0;  // Of the last block.
  std::vector<std::pair<ByteLines, const uint8_t*>> copies_;
};

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_OLD_BYTES_H_
