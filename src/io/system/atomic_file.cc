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

namespace tfmt {
namespace {

thread_local const SaveSettings* innermost_settings = nullptr;

Descriptor OpenToLock(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

// Locks the file that now has the name `path`, so that saves replace it one at a time. The wait has
// an end, since any other program may hold such a lock.
Descriptor LockForReplacing(const std::string& path) {
  constexpr int kMostTries = 3000;
  for (int tries = 0;; ++tries) {
    Descriptor file = OpenToLock(path);
    if (!file.valid() || tries == kMostTries) return file;
    if (flock(file.get(), LOCK_EX | LOCK_NB) == 0 ? IsNamed(file, path) : errno != EWOULDBLOCK) {
      return file;
    }
    usleep(1000);
  }
}

}  // namespace

SaveSettings::SaveSettings(std::string path, WriteWatcher watcher, std::string keep_replaced_as)
    : path_(std::move(path)),
      watcher_(std::move(watcher)),
      keep_replaced_as_(std::move(keep_replaced_as)),
      outer_(std::exchange(innermost_settings, this)) {}

SaveSettings::~SaveSettings() { innermost_settings = outer_; }

AtomicFile::AtomicFile(SavePlace place, std::string target, const ShardScheme& scheme)
    : SavePlace(std::move(place)),
      TemporaryFile(static_cast<const SavePlace&>(*this), std::move(target)),
      scheme_(scheme) {}

absl::StatusOr<std::shared_ptr<AtomicFile>> AtomicFile::Create(const std::string& path,
                                                               const ShardScheme& scheme) {
  TFMT_RETURN_IF_ERROR(CheckPath(path));
  std::error_code error;
  const std::filesystem::path target = std::filesystem::absolute(FollowLinks(path), error);
  if (error) return SystemError("write", path, error.value());
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) return SystemError("write", path, errno);
  if (exists) TFMT_RETURN_IF_ERROR(CheckRegular("write", path, old.st_mode));
  const std::string name = target.filename();
  const std::string prefix = absl::StrFormat("%s/.tfmt-%016x-", DirectoryOf(target),
                                             Checksum(name.data(), std::ssize(name)));
  std::shared_ptr<AtomicFile> file(new AtomicFile({path, prefix, {}}, target, scheme));
  if (innermost_settings != nullptr && innermost_settings->path_ == path) {
    file->watcher = innermost_settings->watcher_;
    file->keep_replaced_as_ = innermost_settings->keep_replaced_as_;
  }
  file->RemoveLeftovers();
  TFMT_RETURN_IF_ERROR(file->Open(target));
  return file;
}

AtomicFile::~AtomicFile() {
  for (const auto& shard : shards_) {
    if (!in_place() && shard->in_place()) unlink(shard->target().c_str());
  }
}

std::vector<std::string> AtomicFile::OwnShardsListedIn(const std::string& path) const {
  std::vector<std::string> shards;
  // A manifest with a second name still needs its shards, and so does the original of a copy.
  if (struct stat info = {}; lstat(path.c_str(), &info) != 0 || info.st_nlink != 1) return shards;
  for (const std::string& name : scheme_.listed_in(path)) {
    if (scheme_.manifest_of(name) == file_name())
      shards.push_back(Cat(DirectoryOf(target()), "/", name));
  }
  return shards;
}

void AtomicFile::RemoveLeftovers() const {
  constexpr int kLongestGap = 16;
  for (int number = 0, gap = 0; gap < kLongestGap; ++number) {
    const std::string slot = Slot(number);
    const Descriptor file = OpenToLock(slot);
    gap = file.valid() ? 0 : gap + 1;
    if (!file.valid() || flock(file.get(), LOCK_SH | LOCK_NB) != 0) continue;
    // Network file systems grant an exclusive lock only to a writer; elsewhere it keeps two saves
    // from removing the same name.
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) continue;
    if (!IsNamed(file, slot)) continue;
    // A copy of the folder may have turned a link to the live manifest into a file of its own.
    const std::vector<std::string> live = scheme_.listed_in(target());
    for (const std::string& shard : OwnShardsListedIn(slot)) {
      if (std::count(live.begin(), live.end(), shard.substr(shard.rfind('/') + 1)) == 0)
        unlink(shard.c_str());
    }
    unlink(slot.c_str());
  }
}

TemporaryFile& AtomicFile::NewShard() {
  if (token_.empty()) {
    std::random_device random;
    token_ = absl::StrFormat("%08x%08x", random(), random());
  }
  const SavePlace& place = *this;
  return *shards_.emplace_back(
      std::make_unique<TemporaryFile>(place, scheme_.name(target(), token_, std::ssize(shards_))));
}

absl::Status AtomicFile::AdoptShard(const std::string& path) {
  TFMT_RETURN_IF_ERROR(Flush());
  return Remember(NewShard().Adopt(path, target()));
}

absl::Status AtomicFile::AddShard() {
  TFMT_RETURN_IF_ERROR(Remember(shards_.empty() ? absl::OkStatus() : shards_.back()->Flush()));
  return Remember(NewShard().Open(target()));
}

// Makes renames outlast a loss of power. Not every file system can.
void AtomicFile::SyncDirectory() const {
  const Descriptor directory(open(DirectoryOf(target()).c_str(), O_RDONLY | O_CLOEXEC));
  if (directory.valid() && !Injected("sync")) fsync(directory.get());
}

absl::Status AtomicFile::Commit() {
  // The manifest gets its temporary name first, so that it lists any shards that a kill leaves.
  TFMT_RETURN_IF_ERROR(Seal());
  // Last to first, so that the temporary names in use have no gaps.
  for (auto shard = shards_.rbegin(); shard != shards_.rend(); ++shard) {
    TFMT_RETURN_IF_ERROR(Remember((*shard)->Seal()));
    TFMT_RETURN_IF_ERROR(Remember((*shard)->Rename(true)));
  }
  if (!shards_.empty()) SyncDirectory();
  watcher = nullptr;
  if (StagedOnThisThread() == nullptr) return Replace();
  StagedOnThisThread()->push_back(shared_from_this());
  return absl::OkStatus();
}

absl::Status AtomicFile::Replace() {
  absl::Status status = FileId::Of(target()) ? absl::AlreadyExistsError("") : Rename(false);
  if (status.ok()) SyncDirectory();
  if (!absl::IsAlreadyExists(status)) return status;
  const Descriptor old = LockForReplacing(target());
  return keep_replaced_as_.empty() ? ReplaceAndClean() : ReplaceAndKeep();
}

absl::Status AtomicFile::ReplaceAndKeep() {
  std::error_code error;
  std::filesystem::create_hard_link(target(), keep_replaced_as_, error);
  const bool taken = error == std::errc::file_exists;
  if (error && !taken) std::filesystem::copy_file(target(), keep_replaced_as_, error);
  absl::Status status =
      error ? SystemError("keep the original as", keep_replaced_as_, error.value()) : Rename(true);
  if (status.ok()) SyncDirectory();
  if (!status.ok() && !taken) unlink(keep_replaced_as_.c_str());
  return status;
}

absl::Status AtomicFile::ReplaceAndClean() {
  const std::vector<std::string> old_shards = OwnShardsListedIn(target());
  // The old manifest gets a temporary name too, for the shards that a kill keeps from being
  // removed.
  std::string old_manifest;
  for (int number = 0; !old_shards.empty() && old_manifest.empty(); ++number) {
    if (link(target().c_str(), Slot(number).c_str()) == 0) old_manifest = Slot(number);
    if (old_manifest.empty() && errno != EEXIST) break;
  }
  const Descriptor old = OpenToLock(old_manifest);
  absl::Status status = Rename(true);
  if (status.ok()) {
    SyncDirectory();
    for (const std::string& shard : old_shards) unlink(shard.c_str());
  }
  if (old.valid() && IsNamed(old, old_manifest)) unlink(old_manifest.c_str());
  return status;
}

AtomicFile::Staged*& AtomicFile::StagedOnThisThread() {
  thread_local Staged* staged = nullptr;
  return staged;
}

std::string AtomicFile::CurrentName(const std::string& path) {
  std::string name = path;
  if (StagedOnThisThread() == nullptr) return name;
  for (const auto& file : *StagedOnThisThread()) {
    if (file->label == path && !file->in_place()) name = file->temporary_name();
  }
  return name;
}

}  // namespace tfmt
