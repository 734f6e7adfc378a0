#include "io/foreign/zip_stream.h"

#include <algorithm>

#include "io/catalog.h"

namespace tfmt {

absl::StatusOr<ZipHandle> ZipStream::OpenArchive() {
  const auto serve = [](void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    return static_cast<ZipStream*>(self)->Serve(data, length, command);
  };
  zip_source_t* source = zip_source_function_create(serve, this, &error_);
  ZipHandle zip(source == nullptr ? nullptr : zip_open_from_source(source, ZIP_RDONLY, &error_),
                zip_discard);
  if (zip != nullptr) return zip;
  zip_source_free(source);
  if (!status_.ok()) return status_;
  return Damaged("this zip file is cut off or damaged (", zip_error_strerror(&error_), ")");
}

zip_int64_t ZipStream::Moved(const absl::Status& status, int64_t bytes) {
  status_.Update(status);
  if (!status.ok()) {
    zip_error_set(&error_, ZIP_ER_READ, EIO);
    return -1;
  }
  position_ += bytes;
  return bytes;
}

zip_int64_t ZipStream::Serve(void* data, zip_uint64_t length, zip_source_cmd_t command) {
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_OPEN:
      return position_ = 0;
    case ZIP_SOURCE_READ: {
      const auto bytes = static_cast<int64_t>(std::min<uint64_t>(length, size_ - position_));
      return bytes == 0 ? 0 : Moved(Read(position_, static_cast<std::byte*>(data), bytes), bytes);
    }
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t place =
          zip_source_seek_compute_offset(position_, size_, data, length, &error_);
      if (place < 0) return -1;
      position_ = place;
      return 0;
    }
    case ZIP_SOURCE_TELL:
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
    default:  // Closing is left to the stream's owner.
      return 0;
  }
}

}  // namespace tfmt
