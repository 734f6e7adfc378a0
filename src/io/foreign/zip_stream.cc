#include "io/foreign/zip_stream.h"

#include <algorithm>

#include "io/catalog.h"

namespace tfmt {

zip_source_t* ZipStream::NewSource() {
  const auto serve = [](void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    return static_cast<ZipStream*>(self)->Serve(data, length, command);
  };
  return zip_source_function_create(serve, this, &error_);
}

absl::StatusOr<ZipHandle> ZipStream::OpenArchive(int flags) {
  zip_source_t* source = NewSource();
  ZipHandle zip(source == nullptr ? nullptr : zip_open_from_source(source, flags, &error_),
                zip_discard);
  if (zip != nullptr) return zip;
  zip_source_free(source);
  if (!status_.ok()) return status_;
  return Damaged("this zip file is cut off or damaged (", zip_error_strerror(&error_), ")");
}

absl::Status ZipStream::Read(int64_t /*offset*/, std::byte* /*data*/, int64_t /*bytes*/) {
  return absl::InternalError("libzip read a stream that is for writing");
}

absl::Status ZipStream::Write(int64_t /*offset*/, const void* /*data*/, int64_t /*bytes*/) {
  return absl::InternalError("libzip wrote a stream that is for reading");
}

zip_int64_t ZipStream::Moved(const absl::Status& status, int64_t bytes) {
  status_.Update(status);
  if (!status.ok()) {
    zip_error_set(&error_, ZIP_ER_READ, EIO);
    return -1;
  }
  position_ += bytes;
  size_ = std::max(size_, position_);
  return bytes;
}

zip_int64_t ZipStream::Serve(void* data, zip_uint64_t length, zip_source_cmd_t command) {
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return use_ == Use::kWrite          ? ZIP_SOURCE_SUPPORTS_WRITABLE
             : use_ == Use::kReadAnywhere ? ZIP_SOURCE_SUPPORTS_SEEKABLE
                                          : ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_OPEN:
    case ZIP_SOURCE_BEGIN_WRITE:
      return position_ = 0;
    case ZIP_SOURCE_READ: {
      const auto bytes = static_cast<int64_t>(std::min<uint64_t>(length, size_ - position_));
      return bytes == 0 ? 0 : Moved(Read(position_, static_cast<std::byte*>(data), bytes), bytes);
    }
    case ZIP_SOURCE_WRITE:
      return Moved(Write(position_, data, static_cast<int64_t>(length)),
                   static_cast<int64_t>(length));
    case ZIP_SOURCE_SEEK:
    case ZIP_SOURCE_SEEK_WRITE: {
      const zip_int64_t place =
          zip_source_seek_compute_offset(position_, size_, data, length, &error_);
      if (place < 0) return -1;
      position_ = place;
      return 0;
    }
    case ZIP_SOURCE_TELL:
    case ZIP_SOURCE_TELL_WRITE:
      return position_;
    case ZIP_SOURCE_STAT: {
      auto* stat = static_cast<zip_stat_t*>(data);
      zip_stat_init(stat);
      stat->size = size_;
      stat->valid = ZIP_STAT_SIZE;
      return sizeof *stat;
    }
    case ZIP_SOURCE_ERROR:
      return zip_error_to_data(&error_, data, length);
    default:  // Closing, committing and rolling back are left to the stream's owner.
      return 0;
  }
}

}  // namespace tfmt
