#include "io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>
#include <system_error>
#include <vector>

#include "core/arithmetic.h"
#include "core/status.h"

namespace tfmt {
namespace {

absl::Status SystemError(std::string_view action, const std::string& path, int error) {
  return {absl::ErrnoToStatusCode(error),
          Cat("cannot ", action, " ", Quoted(path), ": ", std::generic_category().message(error))};
}

absl::Status CheckRegular(std::string_view action, const std::string& path, mode_t mode) {
  if (S_ISREG(mode)) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("cannot ", action, " ", Quoted(path), ": it is ",
                                           S_ISDIR(mode) ? "a directory" : "not a regular file"));
}

absl::Status CheckPath(const std::string& path) {
  if (!path.empty() && path.find('\0') == std::string::npos) return absl::OkStatus();
  return Invalid(Quoted(path), " is not a path");
}

std::string TemporaryName(const std::string& directory) {
  std::random_device random;
  return Cat(directory, "/.tfmt-", random(), random(), ".tmp");
}

// Saving through a link replaces the file that it names, not the link.
std::filesystem::path FollowLinks(std::filesystem::path path) {
  constexpr int kMostLinks = 40;
  for (int i = 0; i < kMostLinks; ++i) {
    std::error_code error;
    const std::filesystem::path next = std::filesystem::read_symlink(path, error);
    if (error) break;
    path = path.parent_path() / next;
  }
  return path;
}

}  // namespace

absl::StatusOr<Storage> MapFile(const std::string& path) {
  TFMT_RETURN_IF_ERROR(CheckPath(path));
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return SystemError("open", path, errno);
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });
  struct stat info = {};
  if (fstat(descriptor, &info) != 0) return SystemError("open", path, errno);
  TFMT_RETURN_IF_ERROR(CheckRegular("read", path, info.st_mode));
  const int64_t size = info.st_size;
  if (size == 0) return Storage{};
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) return SystemError("map", path, errno);
  Storage storage = Storage::Adopt(data, size, [size](void* start) { munmap(start, size); });
  storage.writable = false;
  return storage;
}

absl::StatusOr<std::unique_ptr<AtomicFile>> AtomicFile::Create(const std::string& path) {
  TFMT_RETURN_IF_ERROR(CheckPath(path));
  std::unique_ptr<AtomicFile> file(new AtomicFile);
  std::error_code error;
  const std::filesystem::path target = std::filesystem::absolute(FollowLinks(path), error);
  if (error) return SystemError("write", path, error.value());
  file->path_ = path;
  file->target_ = target;
  file->directory_ = target.parent_path();
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) return SystemError("write", path, errno);
  if (exists) TFMT_RETURN_IF_ERROR(CheckRegular("write", path, old.st_mode));
  constexpr mode_t kMode = 0666;
#ifdef O_TMPFILE
  // A file with no name leaves nothing behind if the process is killed. Naming it takes /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    file->descriptor_ = open(file->directory_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kMode);
  }
#endif
  if (file->descriptor_ < 0) {
    const std::string name = TemporaryName(file->directory_);
    file->descriptor_ = open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kMode);
    if (file->descriptor_ < 0) return SystemError("write", path, errno);
    file->temporary_ = name;
  }
  // Some file systems have no modes, which is no reason to refuse the save.
  if (exists) fchmod(file->descriptor_, old.st_mode & ACCESSPERMS);
  return file;
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status AtomicFile::Fail(std::string_view action) {
  return status_ = SystemError(action, path_, errno);
}

absl::Status AtomicFile::WriteAt(int64_t offset, const void* data, int64_t bytes) {
  TFMT_RETURN_IF_ERROR(status_);
  for (int64_t done = 0; done < bytes;) {
    const ssize_t written =
        pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done, offset + done);
    if (written < 0 && errno != EINTR) return Fail("write");
    done += std::max<ssize_t>(written, 0);
  }
  size_ = std::max(size_, offset + bytes);
  return absl::OkStatus();
}

absl::Status AtomicFile::Append(const void* data, int64_t bytes) {
  return WriteAt(size_, data, bytes);
}

absl::Status AtomicFile::Align(int64_t alignment) {
  const std::vector<char> zeros(RoundUp(size_, alignment) - size_);
  return Append(zeros.data(), std::ssize(zeros));
}

absl::Status AtomicFile::Commit() {
  TFMT_RETURN_IF_ERROR(status_);
  if (fsync(descriptor_) != 0) return Fail("write");
  if (temporary_.empty()) {
    const std::string name = TemporaryName(directory_);
    const std::string self = Cat("/proc/self/fd/", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return Fail("write");
    }
    temporary_ = name;
  }
  if (close(std::exchange(descriptor_, -1)) != 0) return Fail("write");
  if (rename(temporary_.c_str(), target_.c_str()) != 0) return Fail("replace");
  temporary_.clear();
  status_ = absl::FailedPreconditionError(Cat(Quoted(path_), " is already committed"));
  // The new file is in place and whole. This only makes the rename outlast a loss of power.
  if (const int directory = open(directory_.c_str(), O_RDONLY | O_CLOEXEC); directory >= 0) {
    fsync(directory);
    close(directory);
  }
  return absl::OkStatus();
}

}  // namespace tfmt
