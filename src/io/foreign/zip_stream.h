// libzip's callback interface for reading, as a class to derive from.

#ifndef TFMT_IO_FOREIGN_ZIP_STREAM_H_
#define TFMT_IO_FOREIGN_ZIP_STREAM_H_

#include <zip.h>

#include <memory>

#include "absl/status/statusor.h"

namespace tfmt {

using ZipHandle = std::unique_ptr<zip_t, decltype(&zip_discard)>;

// It must outlive the archive that it is given to.
class ZipStream {
 public:
  ZipStream(const ZipStream&) = delete;
  ZipStream& operator=(const ZipStream&) = delete;
  virtual ~ZipStream() { zip_error_fini(&error_); }

  absl::StatusOr<ZipHandle> OpenArchive();
  // The first error that Read gave, which says more than libzip's code for it.
  const absl::Status& status() const { return status_; }

 protected:
  explicit ZipStream(int64_t size) : size_(size) { zip_error_init(&error_); }

  // Exactly `bytes`, all inside the stream.
  virtual absl::Status Read(int64_t offset, std::byte* data, int64_t bytes) = 0;

 private:
  zip_int64_t Serve(void* data, zip_uint64_t length, zip_source_cmd_t command);
  zip_int64_t Moved(const absl::Status& status, int64_t bytes);

  int64_t size_;
  int64_t position_ = 0;
  zip_error_t error_ = {};
  absl::Status status_;
};

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_ZIP_STREAM_H_
