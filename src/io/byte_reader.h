// Reading a header whose length is not known until its end.

#ifndef TFMT_IO_BYTE_READER_H_
#define TFMT_IO_BYTE_READER_H_

#include <cstring>

#include "io/catalog.h"

namespace tfmt {

// Reads numbers and strings from the start of a source. After an error it gives zeros and empty
// strings, so a caller needs to look at status() only before it acts on what it read.
class ByteReader {
 public:
  // At most `limit` bytes are read. `source` must outlive the reader.
  ByteReader(const Source& source, int64_t limit) : source_(source), limit_(limit) {}

  const absl::Status& status() const { return status_; }
  void Fail(const absl::Status& status) { status_.Update(status); }
  int64_t position() const { return position_; }
  // All that was read so far, and perhaps more.
  const Storage& bytes() const { return bytes_; }

  // Fails unless there is room for `count` items of `item_bytes` each.
  bool Expect(uint64_t count, int64_t item_bytes);
  // The result is valid until the next call.
  std::string_view Take(uint64_t count) {
    if (count > static_cast<uint64_t>(bytes_.size_bytes - position_)) ReadMore(count);
    if (!status_.ok()) return {};
    const std::byte* start = bytes_.data + std::exchange(position_, position_ + count);
    return {reinterpret_cast<const char*>(start), count};
  }
  // A u64 length, and that many bytes.
  std::string_view Text() { return Take(Number<uint64_t>()); }

  template <typename T>
  T Number() {
    T value = 0;
    if (const std::string_view bytes = Take(sizeof value); !bytes.empty())
      std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

 private:
  void ReadMore(uint64_t count);

  const Source& source_;
  int64_t limit_;
  Storage bytes_;
  int64_t position_ = 0;
  absl::Status status_;
};

// The same forms, for writing.
template <typename T>
void AppendNumber(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void AppendText(std::string& out, std::string_view text) {
  AppendNumber<uint64_t>(out, text.size());
  out += text;
}

}  // namespace tfmt

#endif  // TFMT_IO_BYTE_READER_H_
