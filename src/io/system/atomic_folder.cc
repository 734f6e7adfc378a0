#include "io/system/atomic_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/errors.h"
#include "base/status.h"
#include "io/system/move_files.h"

namespace tfmt {
namespace {

bool MayWriteIn(const std::string& folder) {
  return faccessat(AT_FDCWD, folder.c_str(), W_OK | X_OK, AT_EACCESS) == 0;
}

}  // namespace

bool AtomicFolder::IsFixedInPlace(const std::string& folder) {
  const std::string parent = DirectoryOf(folder);
  const std::optional<FileId> own = FileId::Of(folder);
  if (!own) return false;
  // A bind mount may have its parent's device. Renaming "." always fails, and across mounts it
  // fails with EXDEV.
  const bool mounted =
      rename(Cat(folder, "/.").c_str(), Cat(parent, "/.").c_str()) != 0 && errno == EXDEV;
  return mounted || own->device != FileId::Of(parent).value_or(*own).device || !MayWriteIn(parent);
}

absl::StatusOr<std::string> AtomicFolder::Locate(const std::string& path) {
  TFMT_RETURN_IF_ERROR(CheckPath(path));
  const auto refuse = [&](std::string_view why) {
    return absl::FailedPreconditionError(
        Cat("cannot write ", Quoted(path), ": ", why, "; name another folder"));
  };
  std::error_code error;
  const std::string named = SaveTarget(path);
  if (std::filesystem::is_symlink(named, error))
    return refuse("it is a link into a download cache");
  std::string target =
      SaveTarget(std::filesystem::weakly_canonical(std::filesystem::absolute(named, error), error));
  if (error) return SystemError("write", path, error.value());
  if (std::filesystem::exists(target, error) && !std::filesystem::is_directory(target, error))
    return SystemError("write", path, ENOTDIR);
  const bool fixed = IsFixedInPlace(target);
  if (target == "/" ||
      (!fixed && Cat(std::filesystem::current_path(error).string(), "/").starts_with(target + "/")))
    return refuse("a save replaces the whole folder, and this one holds the working directory");
  if (!MayWriteIn(FileId::Of(target) ? target : DirectoryOf(target)))
    return SystemError("write", path, errno);
  return target;
}

absl::StatusOr<std::shared_ptr<AtomicFolder>> AtomicFolder::For(const std::string& path) {
  TFMT_ASSIGN_OR_RETURN(const std::string target, Locate(path));
  return std::shared_ptr<AtomicFolder>(
      IsFixedInPlace(target) ? new AtomicFolder(path, target, target + "/folder", Way::kMoveIn)
                             : new AtomicFolder(path, target, target, Way::kExchange));
}

absl::Status AtomicFolder::RemoveLeftovers(const std::string& path) {
  TFMT_ASSIGN_OR_RETURN(const auto folder, For(path));
  folder->SettleLeftovers();
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<AtomicFolder>> AtomicFolder::Create(const std::string& path,
                                                                   unsigned mode) {
  TFMT_ASSIGN_OR_RETURN(std::shared_ptr<AtomicFolder> folder, For(path));
  TFMT_RETURN_IF_ERROR(folder->MakeTemporary(mode));
  return folder;
}

absl::StatusOr<std::shared_ptr<AtomicFolder>> AtomicFolder::CreateFilesFor(
    const std::string& path) {
  TFMT_RETURN_IF_ERROR(CheckPath(path));
  std::error_code error;
  const std::string file = std::filesystem::absolute(path, error);
  if (error) return SystemError("write", path, error.value());
  std::shared_ptr<AtomicFolder> folder(
      new AtomicFolder(path, DirectoryOf(file), file + ".files", Way::kMoveInFiles));
  TFMT_RETURN_IF_ERROR(folder->MakeTemporary(ACCESSPERMS));
  return folder;
}

std::string AtomicFolder::PendingNameOf(const std::string& path) const {
  const bool whole = path == save_place_.label;
  if (way_ != Way::kMoveInFiles) return whole ? temporary_.path() : "";
  const std::string name =
      whole && !added_.empty() ? *added_.begin() : std::filesystem::path(path).filename().string();
  const bool pending = !temporary_.empty() && added_.contains(name) &&
                       DirectoryOf(path) == DirectoryOf(save_place_.label);
  return pending ? Cat(temporary_.path(), "/", name) : "";
}

void AtomicFolder::SettleLeftovers() const {
  const Uninterrupted step;
  ForEachLeftover([&](const std::string& slot) {
    if (SettleMove(target_, slot)) RemoveTree(slot);
  });
}

absl::Status AtomicFolder::MakeTemporary(unsigned mode) {
  SettleLeftovers();
  const Uninterrupted step;
  for (int number = 0; temporary_.empty(); ++number) {
    const std::string slot = save_place_.Slot(number);
    if (mkdir(slot.c_str(), mode | S_IRWXU) != 0) {
      if (errno == EEXIST) continue;
      return SystemError("write", save_place_.label, errno);
    }
    lock_ = OpenToLock(slot);
    flock(lock_.get(), LOCK_EX);
    // Another save may have taken it for a leftover before it was locked.
    if (IsNamed(lock_, slot)) temporary_.Own(slot);
  }
  if (way_ == Way::kExchange) CopyFileAttributes(target_, lock_);
  return absl::OkStatus();
}

absl::Status AtomicFolder::AddSubfolder(const std::string& name, unsigned mode) {
  const Uninterrupted step;
  if (mkdir(Cat(temporary_.path(), "/", name).c_str(), mode | S_IRWXU) == 0 || errno == EEXIST)
    return absl::OkStatus();
  return SystemError("write", save_place_.label, errno);
}

absl::Status AtomicFolder::AddFile(const std::string& name, unsigned mode,
                                   absl::FunctionRef<absl::Status(TemporaryFile&)> write) {
  const SavePlace place = {save_place_.label, Cat(temporary_.path(), "/.tfmt-"),
                           save_place_.watcher};
  TemporaryFile file(place, Cat(temporary_.path(), "/", name));
  TFMT_RETURN_IF_ERROR(file.Open(Cat(target_, "/", name), mode));
  TFMT_RETURN_IF_ERROR(write(file));
  TFMT_RETURN_IF_ERROR(file.Seal());
  added_.insert(name);
  return file.Rename(true);
}

absl::Status AtomicFolder::Commit(ObsoleteFiles find_obsolete) {
  find_obsolete_ = std::move(find_obsolete);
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
      if (mkdir(place.c_str(), ACCESSPERMS) != 0 && errno != EEXIST) return failure(name, errno);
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
  const std::string temporary = temporary_.path();
  TFMT_RETURN_IF_ERROR(CarryOver(target_, temporary, ""));
  if (Injected("exchange") ||
      renameat2(AT_FDCWD, temporary.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0) {
    if (!IsUnsupported(errno)) return SystemError("replace", save_place_.label, errno);
    return absl::FailedPreconditionError(
        Cat("cannot replace ", Quoted(save_place_.label),
            ": this file system cannot exchange two folders in one step; name a new folder"));
  }
  SyncDirectory(DirectoryOf(target_));
  // Another program may have added a file in the meantime.
  if (!CarryOver(temporary, target_, "").ok()) temporary_.Release();
  return absl::OkStatus();
}

absl::Status AtomicFolder::MoveIn() {
  absl::Status status = MoveFilesInto(target_, temporary_.path(), added_, obsolete_);
  // The temporary folder stays if it still has old files. The next save settles it.
  if (!status.ok() && !SettleMove(target_, temporary_.path())) temporary_.Release();
  return status;
}

absl::Status AtomicFolder::ReplaceOldFiles() {
  const Descriptor old = LockForReplacing(way_ == Way::kExchange ? target_ : target_ + "/.");
  TFMT_ASSIGN_OR_RETURN(obsolete_, find_obsolete_());
  absl::Status status = way_ == Way::kExchange ? Exchange() : MoveIn();
  // The folder holds a mount point, or comes from a container's image.
  if (way_ == Way::kExchange && SystemErrorNumber(status) == EXDEV) status = MoveIn();
  TFMT_RETURN_IF_ERROR(status);
  // A subfolder goes with its last file.
  for (std::string name : obsolete_) {
    while ((name = DirectoryOf(name)) != ".") rmdir(Cat(target_, "/", name).c_str());
  }
  // Other saves need not wait while the old files are removed.
  if (way_ != Way::kExchange) flock(old.get(), LOCK_UN);
  temporary_.Remove();
  return absl::OkStatus();
}

absl::Status AtomicFolder::Replace() {
  const Uninterrupted step;
  SyncDirectory(temporary_.path());
  if (way_ != Way::kExchange) return ReplaceOldFiles();
  // This replaces nothing but an empty folder.
  if (!Injected("rename") && rename(temporary_.path().c_str(), target_.c_str()) == 0) {
    temporary_.Release();
    SyncDirectory(DirectoryOf(target_));
  } else if (errno == ENOTEMPTY || errno == EEXIST) {
    TFMT_RETURN_IF_ERROR(ReplaceOldFiles());
  } else {
    return SystemError("replace", save_place_.label, errno);
  }
  flock(lock_.get(), LOCK_UN);
  return absl::OkStatus();
}

}  // namespace tfmt
