#include "io/system/temporary_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/status.h"

namespace tfmt {
namespace {

// The most that is written or synced between two calls of the watcher.
constexpr int64_t kWatchedBytes = int64_t{16} << 20;

// A file that is smaller stays in the page cache, from which it can be read back quickly.
constexpr int64_t kLeastDirectFileBytes = int64_t{32} << 20;

bool IsDiskError(int error) { return error == ENOSPC || error == EDQUOT || error == EIO; }

}  // namespace

std::string SavePlace::Slot(int number) const { return Cat(slot_prefix, number, ".tmp"); }

absl::Status TemporaryFile::Remember(const absl::Status& status) {
  status_.Update(status);
  return status_;
}

absl::Status TemporaryFile::Fail(std::string_view action) {
  return Remember(SystemError(action, place_.label, errno));
}

absl::Status TemporaryFile::Watch(int64_t bytes) {
  return place_.watcher && status_.ok() ? Remember(place_.watcher(bytes)) : status_;
}

absl::Status TemporaryFile::Open(const std::string& model, std::optional<unsigned> limit) {
  const unsigned mode = limit.value_or(DEFFILEMODE) & place_.mode_limit;
  // Naming a nameless file later takes /proc.
  if (access("/proc/self/fd", X_OK) == 0 && !Injected("tmpfile")) {
    descriptor_ =
        Descriptor(open(DirectoryOf(target_).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
    if (descriptor_.valid()) flock(descriptor_.get(), LOCK_EX);
  }
  if (!descriptor_.valid()) TFMT_RETURN_IF_ERROR(OpenSlot(mode));
  CopyFileAttributes(model, descriptor_, limit.value_or(ACCESSPERMS) & place_.mode_limit);
  return absl::OkStatus();
}

absl::Status TemporaryFile::OpenSlot(unsigned mode) {
  const Uninterrupted step;
  for (int number = 0; temporary_.empty(); ++number) {
    const std::string slot = place_.Slot(number);
    Descriptor file(open(slot.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    if (!file.valid() && errno != EEXIST) return Fail("write");
    if (!file.valid()) continue;
    flock(file.get(), LOCK_EX);
    // Another save may have taken it for a leftover before it was locked.
    if (!IsNamed(file, slot)) continue;
    descriptor_ = std::move(file);
    temporary_.Own(slot);
  }
  return absl::OkStatus();
}

absl::Status TemporaryFile::Adopt(const std::string& path, const std::string& model) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info = {};
  if (!file.valid() || fstat(file.get(), &info) != 0) return SystemError("open", path, errno);
  CopyFileAttributes(model, file);
  temporary_.Own(path);
  size_ = info.st_size;
  return absl::OkStatus();
}

absl::Status TemporaryFile::Reserve(int64_t size) {
  TFMT_RETURN_IF_ERROR(status_);
  size_ = size;
  return (errno = ReserveBytes(descriptor_, size)) == 0 ? absl::OkStatus() : Fail("write");
}

absl::Status TemporaryFile::Become(const std::string& path) {
  TFMT_RETURN_IF_ERROR(status_);
  Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  struct stat info = {};
  if (!file.valid() || fstat(file.get(), &info) != 0) return SystemError("open", path, errno);
  flock(file.get(), LOCK_EX | LOCK_NB);
  CopyFileAttributes(temporary_.empty() ? PathOf(descriptor_) : temporary_.path(), file);
  temporary_.Remove();
  descriptor_ = std::move(file);
  size_ = info.st_size;
  borrowed_ = path;
  return absl::OkStatus();
}

absl::Status TemporaryFile::AppendDirectly(const std::byte* data, int64_t bytes) {
  constexpr int64_t kBufferBytes = 8 << 20;
  if (pages_ == nullptr) {
    TFMT_RETURN_IF_ERROR(Flush());
    const auto put = [this](auto write) {
      return [this, write](int64_t offset, const std::byte* start, int64_t size) {
        const int error = write(descriptor_, offset, start, size);
        return error == 0 ? absl::OkStatus() : SystemError("write", place_.label, error);
      };
    };
    pages_ = std::make_unique<PageWriter>(kBufferBytes, put(WritePages), put(WriteBytes));
    sync_file_range(descriptor_.get(), 0, size_, SYNC_FILE_RANGE_WRITE);
  }
  for (int64_t done = 0; done < bytes; done += kWatchedBytes) {
    const int64_t length = std::min(bytes - done, kWatchedBytes);
    TFMT_RETURN_IF_ERROR(Watch(length));
    TFMT_RETURN_IF_ERROR(Remember(pages_->Write(size_, data + done, length)));
    size_ += length;
  }
  return status_;
}

absl::Status TemporaryFile::Flush() {
  if (pages_ != nullptr) return Remember(std::exchange(pages_, nullptr)->Flush());
  const std::string bytes = std::exchange(pending_, {});
  return WriteThrough(size_ - std::ssize(bytes), bytes.data(), std::ssize(bytes));
}

absl::Status TemporaryFile::WriteAt(int64_t offset, const void* data, int64_t bytes) {
  constexpr int64_t kGathered = 32 << 10;
  if (offset == size_ && size_ + bytes > kLeastDirectFileBytes)
    return AppendDirectly(static_cast<const std::byte*>(data), bytes);
  if (offset == size_ && bytes < kGathered) {
    pending_.append(static_cast<const char*>(data), bytes);
    size_ += bytes;
    return std::ssize(pending_) >= kGathered ? Flush() : status_;
  }
  TFMT_RETURN_IF_ERROR(Flush());
  return WriteThrough(offset, data, bytes);
}

absl::Status TemporaryFile::WriteThrough(int64_t offset, const void* data, int64_t bytes) {
  TFMT_RETURN_IF_ERROR(status_);
  for (int64_t done = 0; done < bytes; done += kWatchedBytes) {
    const int64_t length = std::min(bytes - done, kWatchedBytes);
    TFMT_RETURN_IF_ERROR(Watch(length));
    errno =
        WriteBytes(descriptor_, offset + done, static_cast<const std::byte*>(data) + done, length);
    if (errno != 0) return Fail("write");
  }
  size_ = std::max(size_, offset + bytes);
  return absl::OkStatus();
}

absl::Status TemporaryFile::Sync() {
  // One fsync of gigabytes could not be cancelled, so most of its work is done in steps. The disk
  // stays several steps ahead of the one that is waited for.
  for (int64_t at = 0; place_.watcher && borrowed_.empty() && at + kWatchedBytes < size_;
       at += kWatchedBytes) {
    TFMT_RETURN_IF_ERROR(Watch(0));
    if (sync_file_range(descriptor_.get(), at, 8 * kWatchedBytes, SYNC_FILE_RANGE_WRITE) != 0 ||
        sync_file_range(descriptor_.get(), at, kWatchedBytes, SYNC_FILE_RANGE_WAIT_AFTER) != 0) {
      if (IsDiskError(errno)) return Fail("write");
      break;
    }
  }
  if ((Injected("sync") || fsync(descriptor_.get()) != 0) && !IsUnsupported(errno)) {
    return Fail("write");
  }
  return Watch(0);
}

// For file systems that make nameless files and cannot link them.
absl::Status TemporaryFile::CopyToSlot() {
  const Descriptor nameless = std::move(descriptor_);
  TFMT_RETURN_IF_ERROR(OpenSlot(S_IRUSR | S_IWUSR));
  CopyFileAttributes(PathOf(nameless), descriptor_);
  std::string buffer(1 << 20, '\0');
  for (int64_t at = 0; at < size_;) {
    const ssize_t got = pread(nameless.get(), buffer.data(), buffer.size(), at);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return Fail("write");
    TFMT_RETURN_IF_ERROR(WriteThrough(at, buffer.data(), got));
    at += got;
  }
  return Sync();
}

// For file systems that cannot give a file a second name.
absl::Status TemporaryFile::MoveToSlot() {
  Descriptor own = std::move(descriptor_);
  TFMT_RETURN_IF_ERROR(OpenSlot(S_IRUSR | S_IWUSR));
  descriptor_ = std::move(own);
  return rename(borrowed_.c_str(), temporary_name().c_str()) == 0 ? absl::OkStatus()
                                                                  : Fail("write");
}

absl::Status TemporaryFile::Seal() {
  TFMT_RETURN_IF_ERROR(Flush());
  if (!descriptor_.valid()) return absl::OkStatus();  // An adopted file's writer has done it.
  TFMT_RETURN_IF_ERROR(Sync());
  if (LinkToSlot()) return absl::OkStatus();
  if (IsDiskError(errno)) return Fail("write");
  return borrowed_.empty() ? CopyToSlot() : MoveToSlot();
}

// On failure it sets errno.
bool TemporaryFile::LinkToSlot() {
  const Uninterrupted step;
  for (int number = 0; temporary_.empty(); ++number) {
    const std::string slot = place_.Slot(number);
    if (!Injected("link") && linkat(AT_FDCWD, PathOf(descriptor_).c_str(), AT_FDCWD, slot.c_str(),
                                    AT_SYMLINK_FOLLOW) == 0) {
      temporary_.Own(slot);
    } else if (errno != EEXIST) {
      return false;
    }
  }
  return true;
}

absl::Status TemporaryFile::Rename(bool replace) {
  TFMT_RETURN_IF_ERROR(status_);
  const Uninterrupted step;
  if (Injected("rename")) return Fail("replace");
  const bool fresh = !replace && renameat2(AT_FDCWD, temporary_name().c_str(), AT_FDCWD,
                                           target_.c_str(), RENAME_NOREPLACE) == 0;
  if (!replace && !fresh && errno == EEXIST) return absl::AlreadyExistsError(target_);
  if (!fresh && rename(temporary_name().c_str(), target_.c_str()) != 0) return Fail("replace");
  temporary_.Release();
  // Closing it would not unlock it if a forked child shares the descriptor.
  if (descriptor_.valid()) flock(descriptor_.get(), LOCK_UN);
  descriptor_ = Descriptor();
  status_ = absl::FailedPreconditionError(Cat(Quoted(place_.label), " is already committed"));
  return absl::OkStatus();
}

}  // namespace tfmt
