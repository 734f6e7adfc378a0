#include "io/system/pending_save.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "io/system/checksum.h"

namespace tfmt {

PendingSave::PendingSave(const std::string& path, const std::string& target) {
  const std::string name = std::filesystem::path(target).filename();
  save_place_.label = path;
  save_place_.slot_prefix = absl::StrFormat("%s/.tfmt-%016x-", DirectoryOf(target),
                                            Checksum(name.data(), std::ssize(name)));
}

absl::Status PendingSave::ReplaceOrStage() {
  save_place_.watcher = nullptr;
  if (StagedOnThisThread() == nullptr) return Replace();
  StagedOnThisThread()->push_back(shared_from_this());
  return absl::OkStatus();
}

void PendingSave::ForEachLeftover(absl::FunctionRef<void(const std::string&)> remove) const {
  constexpr int kLongestGap = 16;
  for (int number = 0, gap = 0; gap < kLongestGap; ++number) {
    const std::string slot = save_place_.Slot(number);
    const Descriptor file = OpenToLock(slot);
    gap = file.valid() ? 0 : gap + 1;
    if (!file.valid() || flock(file.get(), LOCK_SH | LOCK_NB) != 0) continue;
    // Network file systems grant an exclusive lock only to a writer; elsewhere it keeps two saves
    // from removing the same name.
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) continue;
    if (IsNamed(file, slot)) remove(slot);
  }
}

PendingSave::Staged*& PendingSave::StagedOnThisThread() {
  thread_local Staged* staged = nullptr;
  return staged;
}

std::string PendingSave::CurrentName(const std::string& path) {
  std::string name = path;
  if (StagedOnThisThread() == nullptr) return name;
  for (const auto& save : *StagedOnThisThread()) {
    if (std::string pending = save->PendingNameOf(path); !pending.empty())
      name = std::move(pending);
  }
  return name;
}

Descriptor OpenToLock(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

// The wait has an end, since any other program may hold such a lock.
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

void SyncDirectory(const std::string& path) {
  const Descriptor directory(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (directory.valid() && !Injected("sync")) fsync(directory.get());
}

}  // namespace tfmt
