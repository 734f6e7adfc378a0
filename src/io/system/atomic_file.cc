#include "io/system/atomic_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>
#include <set>

#include "absl/strings/str_format.h"
#include "base/status.h"

namespace tfmt {

absl::StatusOr<std::shared_ptr<AtomicFile>> AtomicFile::Create(const std::string& path,
                                                               const ShardScheme& scheme,
                                                               unsigned mode_limit) {
  TFMT_RETURN_IF_ERROR(CheckPath(path));
  std::error_code error;
  const std::filesystem::path target = std::filesystem::absolute(SaveTarget(path), error);
  if (error || path.ends_with('/'))
    return SystemError("write", path, error ? error.value() : EISDIR);
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) return SystemError("write", path, errno);
  if (exists) TFMT_RETURN_IF_ERROR(CheckRegular("write", path, old.st_mode));
  std::shared_ptr<AtomicFile> file(new AtomicFile(path, target, scheme));
  file->save_place_.mode_limit = mode_limit;
  file->ForEachLeftover([&](const std::string& slot) {
    if (const std::vector<std::string> shards = scheme.listed_in(slot); !shards.empty())
      file->RemoveUnlistedShards(shards, slot);
    unlink(slot.c_str());
  });
  TFMT_RETURN_IF_ERROR(file->Open(target));
  return file;
}

void AtomicFile::RemoveUnlistedShards(const std::vector<std::string>& shards,
                                      const std::string& former) const {
  const std::string folder = DirectoryOf(target());
  std::error_code error;
  const auto for_each_file = [&](auto visit) {
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      if (std::error_code ignored; entry->is_regular_file(ignored)) visit(entry->path());
    }
  };
  const std::set<std::string> listed(shards.begin(), shards.end());
  std::set<std::string> unlisted;
  for_each_file([&](const std::filesystem::path& file) {
    const std::string name = file.filename();
    const std::string_view manifest = scheme_.manifest_of(name);
    if (manifest == file_name() || (!manifest.empty() && listed.contains(name)))
      unlisted.insert(name);
  });
  const auto keep_shards_of = [&](const std::filesystem::path& file) {
    if (unlisted.empty() || file == former ||
        !scheme_.manifest_of(file.filename().native()).empty())
      return;
    for (const std::string& name : scheme_.listed_in(file)) unlisted.erase(name);
  };
  // A running save names its manifest before its shards, so this second listing finds it, unless it
  // has become the target in the meantime.
  keep_shards_of(target());
  if (!error) for_each_file(keep_shards_of);
  keep_shards_of(target());
  if (error) return;
  for (const std::string& name : unlisted) unlink(Cat(folder, "/", name).c_str());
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
    const Uninterrupted step;
    TFMT_RETURN_IF_ERROR(Remember((*shard)->Rename(true)));
    placed_shards_.emplace_back().Own((*shard)->target());
  }
  if (!shards_.empty()) SyncDirectory(DirectoryOf(target()));
  return ReplaceOrStage();
}

absl::Status AtomicFile::PutInPlace(bool replace) {
  TFMT_RETURN_IF_ERROR(Rename(replace));
  for (TemporaryName& shard : placed_shards_) shard.Release();
  SyncDirectory(DirectoryOf(target()));
  return absl::OkStatus();
}

absl::Status AtomicFile::Replace() {
  const Uninterrupted step;
  absl::Status status = FileId::Of(target()) ? absl::AlreadyExistsError("") : PutInPlace(false);
  if (status.ok() && !shards_.empty()) RemoveUnlistedShards({}, "");
  if (!absl::IsAlreadyExists(status)) return status;
  const Descriptor old = LockForReplacing(target());
  return ReplaceAndClean();
}

absl::Status AtomicFile::ReplaceAndClean() {
  const std::vector<std::string> old_shards = scheme_.listed_in(target());
  // The old manifest gets a temporary name too, for the shards that a kill keeps from being
  // removed.
  std::string old_manifest;
  for (int number = 0; !old_shards.empty() && old_manifest.empty(); ++number) {
    if (link(target().c_str(), save_place_.Slot(number).c_str()) == 0)
      old_manifest = save_place_.Slot(number);
    if (old_manifest.empty() && errno != EEXIST) break;
  }
  const Descriptor old = OpenToLock(old_manifest);
  absl::Status status = PutInPlace(true);
  if (status.ok() && !(old_shards.empty() && shards_.empty()))
    RemoveUnlistedShards(old_shards, old_manifest);
  if (old.valid() && IsNamed(old, old_manifest)) unlink(old_manifest.c_str());
  return status;
}

}  // namespace tfmt
