#include "io/system/page_writer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/arithmetic.h"
#include "base/status.h"
#include "tensor/allocation.h"

namespace tfmt {

int WriteBytes(const Descriptor& file, int64_t offset, const std::byte* data, int64_t size) {
  for (int64_t done = 0; done < size;) {
    const ssize_t written =
        Injected("write") ? -1 : pwrite(file.get(), data + done, size - done, offset + done);
    if (written < 0 && errno != EINTR) return errno;
    done += std::max<ssize_t>(written, 0);
  }
  return 0;
}

int WritePages(const Descriptor& file, int64_t offset, const std::byte* data, int64_t size) {
  constexpr int64_t kLeastDirectBytes = 128 << 10;
  if (size >= kLeastDirectBytes) {
    const Descriptor direct(open(PathOf(file).c_str(), O_WRONLY | O_DIRECT | O_CLOEXEC));
    const int error = direct.valid() ? WriteBytes(direct, offset, data, size) : EINVAL;
    if (error != EINVAL) return error;
  }
  return WriteBytes(file, offset, data, size);
}

int WriteInPage(const Descriptor& file, int64_t offset, const std::byte* data, int64_t size) {
  const int64_t within = offset % kPageBytes;
  void* page =
      mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), offset - within);
  if (page == MAP_FAILED) return WriteBytes(file, offset, data, size);
  // Reading ahead would cache pages that others are writing. The kernel makes the copy, so that a
  // full disk gives an error and not a signal.
  const iovec from = {const_cast<std::byte*>(data), static_cast<size_t>(size)};
  const iovec to = {static_cast<std::byte*>(page) + within, from.iov_len};
  const bool copied = madvise(page, kPageBytes, MADV_RANDOM) == 0 &&
                      process_vm_writev(getpid(), &from, 1, &to, 1, 0) == size;
  munmap(page, kPageBytes);
  return copied ? 0 : WriteBytes(file, offset, data, size);
}

PageWriter::PageWriter(int64_t buffer_bytes, Put put_pages, Put put_edge)
    : capacity_(RoundUp(buffer_bytes, kPageBytes) + kPageBytes),
      put_pages_(std::move(put_pages)),
      put_edge_(std::move(put_edge)) {}

absl::Status PageWriter::Write(int64_t offset, const std::byte* data, int64_t size) {
  while (size > 0) {
    const bool goes_on = !runs_.empty() && runs_.back().offset + runs_.back().size == offset;
    const int64_t start = goes_on ? used_ : RoundUp(used_, kPageBytes) + offset % kPageBytes;
    if (start >= capacity_) {
      TFMT_RETURN_IF_ERROR(SwitchBuffers());
      continue;
    }
    if (buffer_.data == nullptr) {
      TFMT_ASSIGN_OR_RETURN(buffer_, AllocateInMemory(capacity_ + kPageBytes));
      buffer_.data += -reinterpret_cast<uintptr_t>(buffer_.data) % kPageBytes;
    }
    if (!goes_on) runs_.push_back({offset, buffer_.data + start, 0});
    const int64_t length = std::min(size, capacity_ - start);
    std::memcpy(buffer_.data + start, data, length);
    runs_.back().size += length;
    used_ = start + length;
    offset += length;
    data += length;
    size -= length;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<PageWriter::Run>> PageWriter::TakePages() {
  std::vector<Run> pages;
  used_ = 0;
  for (const Run& run : std::exchange(runs_, {})) {
    const int64_t head = std::min(RoundUp(run.offset, kPageBytes) - run.offset, run.size);
    const int64_t tail = (run.size - head) % kPageBytes;
    const int64_t end = run.size - tail;
    if (head > 0) TFMT_RETURN_IF_ERROR(put_edge_(run.offset, run.data, head));
    if (end > head) pages.push_back({run.offset + head, run.data + head, end - head});
    if (tail > 0) TFMT_RETURN_IF_ERROR(put_edge_(run.offset + end, run.data + end, tail));
  }
  return pages;
}

absl::Status PageWriter::PutAll(const std::vector<Run>& pages) const {
  for (const Run& run : pages) TFMT_RETURN_IF_ERROR(put_pages_(run.offset, run.data, run.size));
  return absl::OkStatus();
}

absl::Status PageWriter::Wait() { return writing_.valid() ? writing_.get() : absl::OkStatus(); }

absl::Status PageWriter::SwitchBuffers() {
  TFMT_RETURN_IF_ERROR(Wait());
  TFMT_ASSIGN_OR_RETURN(std::vector<Run> pages, TakePages());
  // If no thread can be started, the pages are put when they are waited for.
  writing_ = std::async(std::launch::async | std::launch::deferred,
                        [this, pages] { return PutAll(pages); });
  std::swap(buffer_, other_buffer_);
  return absl::OkStatus();
}

absl::Status PageWriter::Flush() {
  TFMT_ASSIGN_OR_RETURN(const std::vector<Run> pages, TakePages());
  absl::Status status = PutAll(pages);
  status.Update(Wait());
  return status;
}

}  // namespace tfmt
