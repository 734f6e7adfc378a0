#include "io/system/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "core/status.h"

namespace tfmt {

Descriptor::~Descriptor() {
  if (valid()) close(number_);
}

absl::Status SystemError(std::string_view action, const std::string& path, int error) {
  return {absl::ErrnoToStatusCode(error),
          Cat("cannot ", action, " ", Quoted(path), ": ", std::generic_category().message(error))};
}

absl::Status CheckPath(const std::string& path) {
  if (!path.empty() && path.find('\0') == std::string::npos) return absl::OkStatus();
  return Invalid(Quoted(path), " is not a path");
}

absl::Status CheckRegular(std::string_view action, const std::string& path, unsigned mode) {
  if (S_ISREG(mode)) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("cannot ", action, " ", Quoted(path), ": it is ",
                                           S_ISDIR(mode) ? "a directory" : "not a regular file"));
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

std::string DirectoryOf(const std::string& path) {
  const std::string parent = std::filesystem::path(path).parent_path();
  return parent.empty() ? "." : parent;
}

absl::StatusOr<Descriptor> CreateScratchFile(const std::string& directory) {
  std::string name = directory + "/.tfmt-scratch-XXXXXX";
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (!file.valid()) return SystemError("write in", directory, errno);
  unlink(name.c_str());
  return file;
}

absl::StatusOr<Storage> AllocateOnDisk(const std::string& directory, int64_t size_bytes) {
  const auto fail = [&](int error) {
    return SystemError(Cat("make a scratch file of ", size_bytes, " bytes in"), directory, error);
  };
  TFMT_ASSIGN_OR_RETURN(const Descriptor file, CreateScratchFile(directory));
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

}  // namespace tfmt
