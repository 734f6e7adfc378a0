// libzip's callback interface as a class to derive from.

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

  zip_source_t* NewSource();
  // This stream as a whole archive. `flags` are zip_open's.
  absl::StatusOr<ZipHandle> OpenArchive(int flags);
  // The first error that one of its own calls met, which says more than libzip's code for it.
  const absl::Status& status() const { return status_; }

 protected:
  enum class Use { kReadOnce, kReadAnywhere, kWrite };

  ZipStream(Use use, int64_t size) : use_(use), size_(size) { zip_error_init(&error_); }

  // Exactly `bytes`, all inside the stream.
  virtual absl::Status Read(int64_t offset, std::byte* data, int64_t bytes);
  virtual absl::Status Write(int64_t offset, const void* data, int64_t bytes);

 private:
  zip_int64_t Serve(void* data, zip_uint64_t length, zip_source_cmd_t command);
  zip_int64_t Moved(const absl::Status& status, int64_t bytes);

  Use use_;
  int64_t size_;
  int64_t position_ = 0;
  zip_error_t error_ = {};
  absl::Status status_;
};

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_ZIP_STREAM_H_
