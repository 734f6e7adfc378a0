// Writing a file that appears whole or not at all.

#ifndef TFMT_IO_SYSTEM_ATOMIC_FILE_H_
#define TFMT_IO_SYSTEM_ATOMIC_FILE_H_

#include <memory>
#include <string>
#include <vector>

#include "io/system/system.h"

namespace tfmt {

// After an error, every later call gives that error.
//
// Until Commit the file has no name where the system allows that, and else a temporary one that
// follows from its path. Its writer holds a lock on it, so the next save to that path can tell what
// a killed one left, and removes it.
class AtomicFile {
 public:
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  int64_t size() const { return size_; }
  // Small writes are gathered, so an error may come with a later call.
  absl::Status Append(const void* data, int64_t bytes);
  absl::Status WriteAt(int64_t offset, const void* data, int64_t bytes);

  // A further file with a fresh name, which is put in place just before this one.
  absl::StatusOr<AtomicFile*> AddShard();
  // The same for a finished file in this folder, which is renamed then, or removed if Commit fails.
  absl::Status AdoptShard(const std::string& path);
  const std::vector<std::unique_ptr<AtomicFile>>& shards() const { return shards_; }
  std::string file_name() const { return target_.substr(target_.rfind('/') + 1); }

  // Also removes the shards of the archive that it replaces.
  absl::Status Commit();

 private:
  AtomicFile(std::string path, std::string target, std::string slot_prefix);
  absl::Status Open();
  absl::Status Flush();
  absl::Status WriteThrough(int64_t offset, const void* data, int64_t bytes);
  std::unique_ptr<AtomicFile> NextShard();
  absl::Status Fail(std::string_view action);
  std::string Slot(int number) const;
  void RemoveLeftovers() const;
  std::vector<std::string> OwnShardsListedIn(const std::string& path) const;
  // Syncs it, and gives it its temporary name if it has none yet.
  absl::Status Seal();
  absl::Status Rename();
  void SyncDirectory() const;

  std::string path_;    // As the user gave it.
  std::string target_;  // Absolute, with links followed.
  std::string slot_prefix_;
  std::string temporary_;
  std::string token_;  // In the names of its shards.
  Descriptor descriptor_;
  int64_t size_ = 0;
  std::string pending_;  // Its last bytes, not yet written.
  bool in_place_ = false;
  std::vector<std::unique_ptr<AtomicFile>> shards_;
  absl::Status status_;
};

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_ATOMIC_FILE_H_
