#include "io/system/atomic_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>

#include "absl/strings/str_format.h"
#include "core/status.h"

namespace tfmt {

absl::StatusOr<std::shared_ptr<AtomicFile>> AtomicFile::Create(const std::string& path,
                                                               const ShardScheme& scheme,
                                                               const std::string& written) {
  TFMT_RETURN_IF_ERROR(CheckPath(path));
  std::error_code error;
  const std::filesystem::path target =
      std::filesystem::absolute(SaveTarget(written.empty() ? path : written), error);
  if (error || path.ends_with('/'))
    return SystemError("write", path, error ? error.value() : EISDIR);
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) return SystemError("write", path, errno);
  if (exists) TFMT_RETURN_IF_ERROR(CheckRegular("write", path, old.st_mode));
  std::shared_ptr<AtomicFile> file(new AtomicFile(path, target, scheme));
  file->ForEachLeftover([&](const std::string& slot) { file->RemoveLeftover(slot); });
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

void AtomicFile::RemoveLeftover(const std::string& slot) const {
  // A copy of the folder may have turned a link to the live manifest into a file of its own.
  const std::vector<std::string> live = scheme_.listed_in(target());
  for (const std::string& shard : OwnShardsListedIn(slot)) {
    if (std::count(live.begin(), live.end(), shard.substr(shard.rfind('/') + 1)) == 0)
      unlink(shard.c_str());
  }
  unlink(slot.c_str());
}

TemporaryFile& AtomicFile::NewShard() {
  if (token_.empty()) {
    std::random_device random;
    token_ = absl::StrFormat("%08x%08x", random(), random());
  }
  return *shards_.emplace_back(std::make_unique<TemporaryFile>(
      save_place_, scheme_.name(target(), token_, std::ssize(shards_))));
}

absl::Status AtomicFile::AdoptShard(const std::string& path) {
  TFMT_RETURN_IF_ERROR(Flush());
  return Remember(NewShard().Adopt(path, target()));
}

absl::Status AtomicFile::AddShard() {
  TFMT_RETURN_IF_ERROR(Remember(shards_.empty() ? absl::OkStatus() : shards_.back()->Flush()));
  return Remember(NewShard().Open(target()));
}

absl::Status AtomicFile::Commit() {
  // The manifest gets its temporary name first, so that it lists any shards that a kill leaves.
  TFMT_RETURN_IF_ERROR(Seal());
  // Last to first, so that the temporary names in use have no gaps.
  for (auto shard = shards_.rbegin(); shard != shards_.rend(); ++shard) {
    TFMT_RETURN_IF_ERROR(Remember((*shard)->Seal()));
    TFMT_RETURN_IF_ERROR(Remember((*shard)->Rename(true)));
  }
  if (!shards_.empty()) SyncDirectory(DirectoryOf(target()));
  return ReplaceOrStage();
}

absl::Status AtomicFile::Replace() {
  absl::Status status = FileId::Of(target()) ? absl::AlreadyExistsError("") : Rename(false);
  if (status.ok()) SyncDirectory(DirectoryOf(target()));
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
  if (status.ok()) SyncDirectory(DirectoryOf(target()));
  if (!status.ok() && !taken) unlink(keep_replaced_as_.c_str());
  return status;
}

absl::Status AtomicFile::ReplaceAndClean() {
  const std::vector<std::string> old_shards = OwnShardsListedIn(target());
  // The old manifest gets a temporary name too, for the shards that a kill keeps from being
  // removed.
  std::string old_manifest;
  for (int number = 0; !old_shards.empty() && old_manifest.empty(); ++number) {
    if (link(target().c_str(), save_place_.Slot(number).c_str()) == 0)
      old_manifest = save_place_.Slot(number);
    if (old_manifest.empty() && errno != EEXIST) break;
  }
  const Descriptor old = OpenToLock(old_manifest);
  absl::Status status = Rename(true);
  if (status.ok()) {
    SyncDirectory(DirectoryOf(target()));
    for (const std::string& shard : old_shards) unlink(shard.c_str());
  }
  if (old.valid() && IsNamed(old, old_manifest)) unlink(old_manifest.c_str());
  return status;
}

}  // namespace tfmt
