// What the code that calls the file system shares.

#ifndef TFMT_IO_SYSTEM_SYSTEM_H_
#define TFMT_IO_SYSTEM_SYSTEM_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tfmt/tensor.h"

namespace tfmt {

// Closes itself.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  bool valid() const { return number_ >= 0; }

 private:
  int number_;
};

// A path that leads to the open file, even if that has no name.
std::string PathOf(const Descriptor& file);

// Whether `path` is a name of the open file.
bool IsNamed(const Descriptor& file, const std::string& path);

// Makes a file `size` bytes long, with its blocks where the file system can. Returns 0 or an errno.
int ReserveBytes(const Descriptor& file, int64_t size);

// "cannot open 'path': No such file or directory"
absl::Status SystemError(std::string_view action, const std::string& path, int error);
absl::Status CheckPath(const std::string& path);
absl::Status CheckRegular(std::string_view action, const std::string& path, unsigned mode);

std::string FollowLinks(const std::string& path);
std::string WithoutFinalSlashes(std::string path);
// What a save to `path` replaces. That is the file which a link names, and shards lie beside it.
// But a link into a download cache is replaced itself, since other models may share that file.
std::string SaveTarget(const std::string& path);
std::string DirectoryOf(const std::string& path);
// Where a save to `path` keeps its scratch files: on the file system that gets the output.
std::string ScratchFolderFor(const std::string& path);
// Whether something has this name, even if it is a link that leads nowhere. It may be remote.
bool NameIsTaken(const std::string& path);
// The permissions of a file or a folder, or all of them if there is none.
unsigned ModeOf(const std::string& path);

// Tells files apart, whatever names lead to them.
struct FileId {
  // A remote path has one of its own, even if it names no file.
  static std::optional<FileId> Of(const std::string& path);
  friend bool operator==(const FileId& a, const FileId& b) {
    return a.device == b.device && a.inode == b.inode;
  }

  uint64_t device = 0;
  uint64_t inode = 0;
  unsigned mode = 0777;  // The permissions that the file had, which a copy must not exceed.
};

// Whether `error` says that the file system lacks the call that failed.
bool IsUnsupported(int error);

// Gives `file` the owner, group, mode and extended attributes of the file at `model`, as far as the
// system allows. It gets no permission beyond `limit`.
void CopyFileAttributes(const std::string& model, const Descriptor& file, unsigned limit = 0777);

// Memory backed by a nameless file in `directory`, which the system can page out. Where files
// cannot be mapped, it is ordinary memory.
absl::StatusOr<Storage> AllocateOnDisk(const std::string& directory, int64_t size_bytes);

// For tests and benchmarks. If set, it is asked before each "tmpfile", "write", "sync", "link",
// "rename" and "exchange" of a save, and returns an errno with which that call fails, or 0.
std::function<int(std::string_view call)>& FaultInjector();
// Sets errno and returns true if the FaultInjector wants this call to fail.
bool Injected(std::string_view call);

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_SYSTEM_H_
