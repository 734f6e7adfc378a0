#include "io/system/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "io/system/checksum.h"
#include "io/tfmt/tfmt_file.h"

namespace tfmt {
namespace {

constexpr mode_t kNewFileMode = 0666;

// Sets errno if a test has this call fail.
bool Injected(std::string_view call) {
  const int error = FaultInjector() ? FaultInjector()(call) : 0;
  if (error != 0) errno = error;
  return error != 0;
}

bool IsNamed(const Descriptor& file, const std::string& path) {
  struct stat opened = {};
  struct stat named = {};
  return fstat(file.get(), &opened) == 0 && lstat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino && opened.st_dev == named.st_dev;
}

}  // namespace

AtomicFile::AtomicFile(std::string path, std::string target, std::string slot_prefix)
    : path_(std::move(path)), target_(std::move(target)), slot_prefix_(std::move(slot_prefix)) {}

absl::StatusOr<std::unique_ptr<AtomicFile>> AtomicFile::Create(const std::string& path) {
  TFMT_RETURN_IF_ERROR(CheckPath(path));
  std::error_code error;
  const std::filesystem::path target = std::filesystem::absolute(FollowLinks(path), error);
  if (error) return SystemError("write", path, error.value());
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) return SystemError("write", path, errno);
  if (exists) TFMT_RETURN_IF_ERROR(CheckRegular("write", path, old.st_mode));
  const std::string name = target.filename();
  std::unique_ptr<AtomicFile> file(
      new AtomicFile(path, target,
                     absl::StrFormat("%s/.tfmt-%016x-", DirectoryOf(target),
                                     Checksum(name.data(), std::ssize(name)))));
  file->RemoveLeftovers();
  TFMT_RETURN_IF_ERROR(file->Open());
  // Some file systems have no modes, which is no reason to refuse the save.
  if (exists) fchmod(file->descriptor_.get(), old.st_mode & ACCESSPERMS);
  return file;
}

AtomicFile::~AtomicFile() {
  for (const auto& shard : shards_) {
    if (!in_place_ && shard->in_place_) unlink(shard->target_.c_str());
  }
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status AtomicFile::Fail(std::string_view action) {
  return status_ = SystemError(action, path_, errno);
}

std::string AtomicFile::Slot(int number) const { return Cat(slot_prefix_, number, ".tmp"); }

absl::Status AtomicFile::Open() {
#ifdef O_TMPFILE
  // Naming such a file later takes /proc.
  if (access("/proc/self/fd", X_OK) == 0 && !Injected("tmpfile")) {
    descriptor_ = Descriptor(
        open(DirectoryOf(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode));
    if (descriptor_.valid()) flock(descriptor_.get(), LOCK_EX);
  }
#endif
  for (int number = 0; !descriptor_.valid(); ++number) {
    const std::string slot = Slot(number);
    Descriptor file(open(slot.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kNewFileMode));
    if (!file.valid() && errno != EEXIST) return Fail("write");
    if (!file.valid()) continue;
    flock(file.get(), LOCK_EX);
    // Another save may have taken it for a leftover before it was locked.
    if (!IsNamed(file, slot)) continue;
    descriptor_ = std::move(file);
    temporary_ = slot;
  }
  return absl::OkStatus();
}

std::vector<std::string> AtomicFile::OwnShardsListedIn(const std::string& path) const {
  std::vector<std::string> shards;
  // A manifest with a second name still needs its shards, and so does the original of a copy.
  if (struct stat info = {}; lstat(path.c_str(), &info) != 0 || info.st_nlink != 1) return shards;
  for (const std::string& name : ShardsListedIn(path)) {
    if (ManifestOfShard(name) == file_name())
      shards.push_back(Cat(DirectoryOf(target_), "/", name));
  }
  return shards;
}

void AtomicFile::RemoveLeftovers() const {
  constexpr int kLongestGap = 16;
  for (int number = 0, gap = 0; gap < kLongestGap; ++number) {
    const std::string slot = Slot(number);
    const Descriptor file(open(slot.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    gap = file.valid() ? 0 : gap + 1;
    if (!file.valid() || flock(file.get(), LOCK_SH | LOCK_NB) != 0) continue;
    // Network file systems grant an exclusive lock only to a writer; elsewhere it keeps two saves
    // from removing the same name.
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) continue;
    if (!IsNamed(file, slot)) continue;
    // A copy of the folder may have turned a link to the live manifest into a file of its own.
    const std::vector<std::string> live = ShardsListedIn(target_);
    for (const std::string& shard : OwnShardsListedIn(slot)) {
      if (std::count(live.begin(), live.end(), shard.substr(shard.rfind('/') + 1)) == 0)
        unlink(shard.c_str());
    }
    unlink(slot.c_str());
  }
}

absl::Status AtomicFile::Append(const void* data, int64_t bytes) {
  constexpr int64_t kGathered = 32 << 10;
  if (bytes >= kGathered) return WriteAt(size_, data, bytes);
  pending_.append(static_cast<const char*>(data), bytes);
  size_ += bytes;
  return std::ssize(pending_) >= kGathered ? Flush() : status_;
}

absl::Status AtomicFile::Flush() {
  const std::string bytes = std::exchange(pending_, {});
  return WriteThrough(size_ - std::ssize(bytes), bytes.data(), std::ssize(bytes));
}

absl::Status AtomicFile::WriteAt(int64_t offset, const void* data, int64_t bytes) {
  TFMT_RETURN_IF_ERROR(Flush());
  return WriteThrough(offset, data, bytes);
}

absl::Status AtomicFile::WriteThrough(int64_t offset, const void* data, int64_t bytes) {
  TFMT_RETURN_IF_ERROR(status_);
  for (int64_t done = 0; done < bytes;) {
    const ssize_t written = Injected("write")
                                ? -1
                                : pwrite(descriptor_.get(), static_cast<const char*>(data) + done,
                                         bytes - done, offset + done);
    if (written < 0 && errno != EINTR) return Fail("write");
    done += std::max<ssize_t>(written, 0);
  }
  size_ = std::max(size_, offset + bytes);
  return absl::OkStatus();
}

std::unique_ptr<AtomicFile> AtomicFile::NextShard() {
  if (token_.empty()) {
    std::random_device random;
    token_ = absl::StrFormat("%08x%08x", random(), random());
  }
  return std::unique_ptr<AtomicFile>(
      new AtomicFile(path_, ShardName(target_, token_, std::ssize(shards_)), slot_prefix_));
}

absl::Status AtomicFile::AdoptShard(const std::string& path) {
  TFMT_RETURN_IF_ERROR(status_);
  std::unique_ptr<AtomicFile> shard = NextShard();
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return status_ = SystemError("open", path, errno);
  shard->temporary_ = path;
  shard->size_ = info.st_size;
  shards_.push_back(std::move(shard));
  return absl::OkStatus();
}

absl::StatusOr<AtomicFile*> AtomicFile::AddShard() {
  TFMT_RETURN_IF_ERROR(status_);
  if (!shards_.empty()) TFMT_RETURN_IF_ERROR(status_ = shards_.back()->Flush());
  std::unique_ptr<AtomicFile> shard = NextShard();
  TFMT_RETURN_IF_ERROR(status_ = shard->Open());
  if (struct stat own = {}; fstat(descriptor_.get(), &own) == 0) {
    fchmod(shard->descriptor_.get(), own.st_mode & ACCESSPERMS);
  }
  return shards_.emplace_back(std::move(shard)).get();
}

absl::Status AtomicFile::Seal() {
  TFMT_RETURN_IF_ERROR(Flush());
  if (!descriptor_.valid()) return absl::OkStatus();  // An adopted shard's writer has done it.
  if (Injected("sync") || fsync(descriptor_.get()) != 0) return Fail("write");
  const std::string self = Cat("/proc/self/fd/", descriptor_.get());
  for (int number = 0; temporary_.empty(); ++number) {
    const std::string slot = Slot(number);
    if (!Injected("link") &&
        linkat(AT_FDCWD, self.c_str(), AT_FDCWD, slot.c_str(), AT_SYMLINK_FOLLOW) == 0) {
      temporary_ = slot;
    } else if (errno != EEXIST) {
      return Fail("write");
    }
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Rename() {
  if (Injected("rename") || rename(temporary_.c_str(), target_.c_str()) != 0)
    return Fail("replace");
  temporary_.clear();
  in_place_ = true;
  descriptor_ = Descriptor();
  status_ = absl::FailedPreconditionError(Cat(Quoted(path_), " is already committed"));
  return absl::OkStatus();
}

// Makes renames outlast a loss of power. Not every file system can.
void AtomicFile::SyncDirectory() const {
  const Descriptor directory(open(DirectoryOf(target_).c_str(), O_RDONLY | O_CLOEXEC));
  if (directory.valid() && !Injected("sync")) fsync(directory.get());
}

absl::Status AtomicFile::Commit() {
  // The manifest gets its temporary name first, so that it lists any shards that a kill leaves.
  TFMT_RETURN_IF_ERROR(Seal());
  // Last to first, so that the temporary names in use have no gaps.
  for (auto shard = shards_.rbegin(); shard != shards_.rend(); ++shard) {
    TFMT_RETURN_IF_ERROR(status_ = (*shard)->Seal());
    TFMT_RETURN_IF_ERROR(status_ = (*shard)->Rename());
  }
  if (!shards_.empty()) SyncDirectory();
  const std::vector<std::string> old_shards = OwnShardsListedIn(target_);
  // So does the old one, for those that a kill keeps from being removed.
  std::string old_manifest;
  for (int number = 0; !old_shards.empty() && old_manifest.empty(); ++number) {
    if (link(target_.c_str(), Slot(number).c_str()) == 0) old_manifest = Slot(number);
    if (old_manifest.empty() && errno != EEXIST) break;
  }
  const Descriptor old(open(old_manifest.c_str(), O_RDONLY | O_CLOEXEC));
  if (old.valid()) flock(old.get(), LOCK_EX | LOCK_NB);
  absl::Status status = Rename();
  if (status.ok()) {
    SyncDirectory();
    for (const std::string& shard : old_shards) unlink(shard.c_str());
  }
  if (old.valid() && IsNamed(old, old_manifest)) unlink(old_manifest.c_str());
  return status;
}

}  // namespace tfmt
