#include "io/system/atomic_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "core/status.h"

namespace tfmt {
namespace {

constexpr mode_t kNewFolderMode = 0777;

void RemoveTree(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace

absl::StatusOr<std::shared_ptr<AtomicFolder>> AtomicFolder::Create(const std::string& path) {
  TFMT_RETURN_IF_ERROR(CheckPath(path));
  const auto refuse = [&](std::string_view why) {
    return absl::FailedPreconditionError(
        Cat("cannot write ", Quoted(path), ": ", why, "; name another folder"));
  };
  std::error_code error;
  const std::string named = SaveTarget(path);
  if (std::filesystem::is_symlink(named, error))
    return refuse("it is a link into a download cache");
  const std::string target =
      SaveTarget(std::filesystem::weakly_canonical(std::filesystem::absolute(named, error), error));
  if (error) return SystemError("write", path, error.value());
  if (std::filesystem::exists(target, error) && !std::filesystem::is_directory(target, error))
    return SystemError("write", path, ENOTDIR);
  if (target == "/" ||
      Cat(std::filesystem::current_path(error).string(), "/").starts_with(target + "/"))
    return refuse("a save replaces the whole folder, and this one holds the working directory");
  std::shared_ptr<AtomicFolder> folder(new AtomicFolder(path, target));
  folder->ForEachLeftover(RemoveTree);
  TFMT_RETURN_IF_ERROR(folder->MakeTemporary());
  return folder;
}

AtomicFolder::~AtomicFolder() {
  if (!temporary_.empty()) RemoveTree(temporary_);
}

absl::Status AtomicFolder::MakeTemporary() {
  for (int number = 0; temporary_.empty(); ++number) {
    const std::string slot = save_place_.Slot(number);
    if (mkdir(slot.c_str(), kNewFolderMode) != 0) {
      if (errno == EEXIST) continue;
      return SystemError("write", save_place_.label, errno);
    }
    lock_ = OpenToLock(slot);
    flock(lock_.get(), LOCK_EX);
    // Another save may have taken it for a leftover before it was locked.
    if (IsNamed(lock_, slot)) temporary_ = slot;
  }
  CopyFileAttributes(target_, lock_);
  return absl::OkStatus();
}

absl::Status AtomicFolder::AddFile(const std::string& name,
                                   absl::FunctionRef<absl::Status(TemporaryFile&)> write) {
  const std::string path = Cat(temporary_, "/", name);
  std::error_code error;
  std::filesystem::create_directories(DirectoryOf(path), error);
  if (error) return SystemError("write", save_place_.label, error.value());
  const SavePlace place = {save_place_.label, Cat(temporary_, "/.tfmt-"), save_place_.watcher};
  TemporaryFile file(place, path);
  TFMT_RETURN_IF_ERROR(file.Open(Cat(target_, "/", name)));
  TFMT_RETURN_IF_ERROR(write(file));
  TFMT_RETURN_IF_ERROR(file.Seal());
  return file.Rename(true);
}

absl::Status AtomicFolder::Commit(ObsoleteFiles find_obsolete) {
  find_obsolete_ = find_obsolete;
  return ReplaceOrStage();
}

absl::Status AtomicFolder::CarryOver(const std::string& from, const std::string& to,
                                     const std::string& prefix) const {
  const auto failure = [&](const std::string& name, int code) {
    return Within(
        Cat(Quoted(save_place_.label), " cannot be replaced safely, so name a new folder"),
        SystemError("keep", name, code));
  };
  std::error_code error;
  for (std::filesystem::directory_iterator entry(Cat(from, "/", prefix), error), end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = prefix + entry->path().filename().string();
    const std::string place = Cat(to, "/", name);
    if (std::filesystem::is_directory(entry->symlink_status(error))) {
      if (mkdir(place.c_str(), kNewFolderMode) != 0 && errno != EEXIST) return failure(name, errno);
      TFMT_RETURN_IF_ERROR(CarryOver(from, to, name + "/"));
      CopyFileAttributes(entry->path(), OpenToLock(place));
    } else if (!obsolete_.contains(name) &&
               (Injected("link") || link(entry->path().c_str(), place.c_str()) != 0) &&
               errno != EEXIST) {
      return failure(name, errno);
    }
  }
  if (error) return failure(prefix, error.value());
  SyncDirectory(Cat(to, "/", prefix));
  return absl::OkStatus();
}

absl::Status AtomicFolder::Exchange() {
  const Descriptor old = LockForReplacing(target_);
  obsolete_ = find_obsolete_(target_);
  TFMT_RETURN_IF_ERROR(CarryOver(target_, temporary_, ""));
  // The old folder will get the name that the new one has, so a kill cannot lose an original.
  if (!keep_replaced_as_.empty()) {
    if (rename(temporary_.c_str(), keep_replaced_as_.c_str()) != 0)
      return SystemError("keep the original as", keep_replaced_as_, errno);
    temporary_ = keep_replaced_as_;
  }
  if (Injected("exchange") ||
      renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0) {
    if (!IsUnsupported(errno)) return SystemError("replace", save_place_.label, errno);
    return absl::FailedPreconditionError(
        Cat("cannot replace ", Quoted(save_place_.label),
            ": this file system cannot exchange two folders in one step; name a new folder"));
  }
  SyncDirectory(DirectoryOf(target_));
  // Another program may have added a file in the meantime.
  const std::string replaced = std::exchange(temporary_, "");
  if (CarryOver(replaced, target_, "").ok() && keep_replaced_as_.empty()) RemoveTree(replaced);
  return absl::OkStatus();
}

absl::Status AtomicFolder::Replace() {
  SyncDirectory(temporary_);
  // This replaces nothing but an empty folder.
  if (Injected("rename") || rename(temporary_.c_str(), target_.c_str()) != 0) {
    if (errno != ENOTEMPTY && errno != EEXIST)
      return SystemError("replace", save_place_.label, errno);
    TFMT_RETURN_IF_ERROR(Exchange());
  }
  temporary_.clear();
  SyncDirectory(DirectoryOf(target_));
  flock(lock_.get(), LOCK_UN);
  return absl::OkStatus();
}

}  // namespace tfmt
