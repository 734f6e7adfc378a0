// What the saves of files and of folders share.

#ifndef TFMT_IO_SYSTEM_PENDING_SAVE_H_
#define TFMT_IO_SYSTEM_PENDING_SAVE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/system/temporary_file.h"

namespace tfmt {

// A save that has not replaced its target yet. Its temporary names follow from the target's, so the
// next save to that path can find what a killed one left, and removes it.
class PendingSave : public std::enable_shared_from_this<PendingSave> {
 public:
  PendingSave(const PendingSave&) = delete;
  PendingSave& operator=(const PendingSave&) = delete;
  virtual ~PendingSave() = default;

  void SetWatcher(WriteWatcher watcher) { save_place_.watcher = std::move(watcher); }

  // Puts the finished work in place.
  virtual absl::Status Replace() = 0;

  using Staged = std::vector<std::shared_ptr<PendingSave>>;
  // The list of the innermost StagedSaves on this thread, or null.
  static Staged*& StagedOnThisThread();
  // The temporary name of what is staged for `path`, or else `path`.
  static std::string CurrentName(const std::string& path);

 protected:
  // `path` is as the user gave it, and `target` is absolute.
  PendingSave(const std::string& path, const std::string& target);

  // Calls Replace, unless a StagedSaves on this thread takes that over.
  absl::Status ReplaceOrStage();
  // Calls `remove` on each temporary name that no running save holds.
  void ForEachLeftover(absl::FunctionRef<void(const std::string& slot)> remove) const;

  SavePlace save_place_;

 private:
  // Where this save keeps what is to get the name `path`. Empty if it has no such thing.
  virtual std::string PendingNameOf(const std::string& path) const = 0;
};

Descriptor OpenToLock(const std::string& path);
// Locks what now has the name `path`, so that saves replace it one at a time.
Descriptor LockForReplacing(const std::string& path);
// Makes renames outlast a loss of power. Not every file system can.
void SyncDirectory(const std::string& path);

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_PENDING_SAVE_H_
