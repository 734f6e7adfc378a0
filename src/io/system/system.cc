#include "io/system/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <system_error>

#include "base/status.h"
#include "io/system/remote.h"
#include "io/system/temporary_name.h"
#include "tensor/allocation.h"

namespace tfmt {

Descriptor::~Descriptor() {
  if (valid()) close(number_);
}

std::string PathOf(const Descriptor& file) { return Cat("/proc/self/fd/", file.get()); }

bool IsNamed(const Descriptor& file, const std::string& path) {
  struct stat opened = {};
  struct stat named = {};
  return fstat(file.get(), &opened) == 0 && lstat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino && opened.st_dev == named.st_dev;
}

int ReserveBytes(const Descriptor& file, int64_t size) {
  // posix_fallocate would write every block where the file system lacks the call.
  if (size == 0 || fallocate(file.get(), 0, 0, size) == 0) return 0;
  if (!IsUnsupported(errno) && errno != EINTR) return errno;
  return ftruncate(file.get(), size) == 0 ? 0 : errno;
}

absl::Status SystemError(std::string_view action, const std::string& path, int error) {
  const bool unmappable = action == "map" && IsUnsupported(error);
  return WithErrno(
      {absl::ErrnoToStatusCode(error),
       Cat("cannot ", action, " ", Quoted(path), ": ", std::generic_category().message(error),
           unmappable ? "; this file system cannot map files, so use --no-map (map=False)" : "")},
      error);
}

absl::Status CheckPath(const std::string& path) {
  if (!path.empty() && path.find('\0') == std::string::npos) return absl::OkStatus();
  return Invalid(Quoted(path), " is not a path");
}

absl::Status CheckRegular(std::string_view action, const std::string& path, unsigned mode) {
  if (S_ISREG(mode)) return absl::OkStatus();
  return WithErrno(
      absl::FailedPreconditionError(Cat("cannot ", action, " ", Quoted(path), ": it is ",
                                        S_ISDIR(mode) ? "a directory" : "not a regular file",
                                        S_ISDIR(mode) && action == "write"
                                            ? "; end its name in / to write a model's folder"
                                            : "")),
      S_ISDIR(mode) ? EISDIR : EINVAL);
}

std::string FollowLinks(const std::string& path) {
  constexpr int kMostLinks = 40;
  std::filesystem::path target = path;
  for (int i = 0; i < kMostLinks; ++i) {
    std::error_code error;
    const std::filesystem::path next = std::filesystem::read_symlink(target, error);
    if (error) break;
    target = target.parent_path() / next;
  }
  return target;
}

std::string WithoutFinalSlashes(std::string path) {
  while (path.size() > 1 && path.back() == '/') path.pop_back();
  return path;
}

std::string SaveTarget(const std::string& path) {
  const std::string named = WithoutFinalSlashes(path);
  const std::string target = FollowLinks(named);
  std::error_code ignored;
  const std::filesystem::path place = std::filesystem::canonical(target, ignored).parent_path();
  // Hugging Face's cache has its files in "blobs", and folders of links in "snapshots".
  const bool cached = (place.filename() == "blobs" || place.filename() == "snapshots") &&
                      std::filesystem::exists(place.parent_path() / "blobs", ignored);
  return cached ? named : target;
}

std::string DirectoryOf(const std::string& path) {
  const std::string parent = std::filesystem::path(path).parent_path();
  return parent.empty() ? "." : parent;
}

std::string ScratchFolderFor(const std::string& path) {
  const std::string target = SaveTarget(path);
  std::error_code ignored;
  return std::filesystem::is_directory(target, ignored) ? target : DirectoryOf(target);
}

bool NameIsTaken(const std::string& path) {
  if (const std::optional<RemotePath> remote = RemotePath::Find(path)) return remote->Stat().ok();
  struct stat info = {};
  return lstat(path.c_str(), &info) == 0;
}

unsigned ModeOf(const std::string& path) { return FileId::Of(path).value_or(FileId()).mode; }

std::optional<FileId> FileId::Of(const std::string& path) {
  if (RemotePath::Find(path)) return FileId{~uint64_t{0}, std::hash<std::string>()(path)};
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return std::nullopt;
  return FileId{info.st_dev, info.st_ino, info.st_mode & ACCESSPERMS};
}

bool IsUnsupported(int error) {
  return error == EOPNOTSUPP || error == ENOSYS || error == EINVAL || error == ENODEV;
}

void CopyFileAttributes(const std::string& model, const Descriptor& file, unsigned limit) {
  struct stat info = {};
  if (stat(model.c_str(), &info) != 0) return;
  constexpr size_t kMostBytes = 64 << 10;  // Linux's limit for the list, and for each value.
  std::string names(kMostBytes, '\0');
  std::string value(kMostBytes, '\0');
  const ssize_t length = listxattr(model.c_str(), names.data(), names.size());
  for (const char* name = names.data(); name < names.data() + std::max<ssize_t>(length, 0);
       name += std::strlen(name) + 1) {
    const ssize_t size = getxattr(model.c_str(), name, value.data(), value.size());
    if (size >= 0) fsetxattr(file.get(), name, value.data(), size, 0);
  }
  // The group comes first and by itself, since only root may give a file away.
  std::ignore = fchown(file.get(), -1, info.st_gid);
  fchmod(file.get(), info.st_mode & limit);
  std::ignore = fchown(file.get(), info.st_uid, -1);
}

absl::StatusOr<Storage> AllocateOnDisk(const std::string& directory, int64_t size_bytes) {
  const auto fail = [&](int error) -> absl::StatusOr<Storage> {
    if (IsUnsupported(error)) return AllocateInMemory(size_bytes);
    return SystemError(Cat("make a scratch file of ", size_bytes, " bytes in"), directory, error);
  };
  std::string name = directory + "/.tfmt-scratch-XXXXXX";
  Descriptor file;
  {
    const Uninterrupted step;
    file = Descriptor(mkostemp(name.data(), O_CLOEXEC));
    if (!file.valid()) return SystemError("write in", directory, errno);
    unlink(name.c_str());
  }
  // Without its blocks, a write to the mapping could crash on a full disk.
  if (const int error = posix_fallocate(file.get(), 0, size_bytes)) return fail(error);
  void* data = mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) return fail(errno);
  return Storage::Adopt(data, size_bytes, [size_bytes](void* start) { munmap(start, size_bytes); });
}

std::function<int(std::string_view)>& FaultInjector() {
  static auto& injector = *new std::function<int(std::string_view)>;
  return injector;
}

bool Injected(std::string_view call) {
  const int error = FaultInjector() ? FaultInjector()(call) : 0;
  if (error != 0) errno = error;
  return error != 0;
}

}  // namespace tfmt
