#include "io/byte_reader.h"

#include <algorithm>

namespace tfmt {

bool ByteReader::Expect(uint64_t count, int64_t item_bytes) {
  const auto fits = [&](int64_t end) {
    return count <= static_cast<uint64_t>((end - position_) / item_bytes);
  };
  if (!fits(source_.size())) {
    Fail(Damaged("the header is cut off or damaged: at byte ", position_,
                 " it announces more than the file holds"));
  } else if (!fits(limit_)) {
    Fail(absl::ResourceExhaustedError(Cat("the header is past the limit of ", limit_, " bytes")));
  }
  return status_.ok();
}

void ByteReader::ReadMore(uint64_t count) {
  if (!Expect(count, 1)) return;
  constexpr int64_t kLeastRead = 64 << 10;
  const int64_t wanted = kLeastRead + 2 * (position_ + static_cast<int64_t>(count));
  absl::StatusOr<Storage> more = source_.Read(0, std::min({wanted, source_.size(), limit_}));
  Fail(more.status());
  if (more.ok()) bytes_ = *std::move(more);
}

}  // namespace tfmt
