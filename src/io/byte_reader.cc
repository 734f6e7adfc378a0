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
  // What lies after the header is read in vain, which costs most if the file is remote.
  const int64_t needed = position_ + static_cast<int64_t>(count);
  const int64_t size = std::min(
      {kLeastRead + needed + (source_.remote() ? needed / 2 : needed), source_.size(), limit_});
  Fail(source_.CheckWhole(0, size));
  absl::StatusOr<Storage> more = source_.Reserve(0, size);
  Fail(more.status());
  if (!status_.ok()) return;
  const int64_t known = bytes_.size_bytes;
  if (!source_.mapped()) std::copy_n(bytes_.data, known, more->data);
  Fail(source_.Fill(known, size - known, more->data + known));
  bytes_ = *std::move(more);
}

}  // namespace tfmt
