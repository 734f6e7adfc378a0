// Writing at the speed of the disk.
//
// The page cache makes a large write several times slower than the disk is. Direct I/O goes past
// it, but takes only whole pages from aligned memory. So bytes are gathered in a buffer, at
// addresses that are aligned as their offsets are. Take 10,000 bytes at offset 100. The 4,096 bytes
// at offset 4,096 are a whole page. The 3,996 bytes before and the 1,908 after are its "edges",
// which share their pages with other writers.

#ifndef TFMT_IO_SYSTEM_PAGE_WRITER_H_
#define TFMT_IO_SYSTEM_PAGE_WRITER_H_

#include <unistd.h>

#include <functional>
#include <future>
#include <vector>

#include "io/system/system.h"

namespace tfmt {

inline const int64_t kPageBytes = sysconf(_SC_PAGESIZE);

// These write all the bytes, and return 0 or an errno. The second requires whole pages from aligned
// memory, and uses direct I/O where that is possible and worth it.
int WriteBytes(const Descriptor& file, int64_t offset, const std::byte* data, int64_t size);
int WritePages(const Descriptor& file, int64_t offset, const std::byte* data, int64_t size);

// Writes within one page of the file. Unlike WriteBytes, it does not wait until all direct writes
// to the file have ended, and does not hold up new ones.
int WriteInPage(const Descriptor& file, int64_t offset, const std::byte* data, int64_t size);

// For use by one thread at a time.
class PageWriter {
 public:
  using Put = std::function<absl::Status(int64_t offset, const std::byte* data, int64_t size)>;

  // When the buffer is full, another thread calls `put_pages` while a second buffer is filled.
  // `put_edge` is always called on the caller's thread.
  PageWriter(int64_t buffer_bytes, Put put_pages, Put put_edge);

  // Copies the bytes. An error may come with a later call.
  absl::Status Write(int64_t offset, const std::byte* data, int64_t size);
  // Returns when all bytes have been put.
  absl::Status Flush();

 private:
  // Bytes that follow each other in the file and in the buffer.
  struct Run {
    int64_t offset;
    std::byte* data;
    int64_t size;
  };

  // Puts the edges of all runs, and returns their whole pages.
  absl::StatusOr<std::vector<Run>> TakePages();
  absl::Status PutAll(const std::vector<Run>& pages) const;
  absl::Status SwitchBuffers();
  absl::Status Wait();

  int64_t capacity_;
  Put put_pages_;
  Put put_edge_;
  Storage buffer_;
  Storage other_buffer_;
  int64_t used_ = 0;
  std::vector<Run> runs_;
  std::future<absl::Status> writing_;  // It comes last, since its destructor waits for the write.
};

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_PAGE_WRITER_H_
