// Writing a file, with any shards, so that it appears whole or not at all.

#ifndef TFMT_IO_SYSTEM_ATOMIC_FILE_H_
#define TFMT_IO_SYSTEM_ATOMIC_FILE_H_

#include <memory>
#include <string>
#include <vector>

#include "io/system/temporary_file.h"

namespace tfmt {

// While one lives, it applies to the AtomicFiles that its thread creates for `path`.
class SaveSettings {
 public:
  // If `keep_replaced_as` is not empty, the file that is replaced stays under that name.
  SaveSettings(std::string path, WriteWatcher watcher, std::string keep_replaced_as);
  SaveSettings(const SaveSettings&) = delete;
  SaveSettings& operator=(const SaveSettings&) = delete;
  ~SaveSettings();

 private:
  friend class AtomicFile;

  std::string path_;
  WriteWatcher watcher_;
  std::string keep_replaced_as_;
  const SaveSettings* outer_;
};

// How shards are named, and how a finished file lists its own.
struct ShardScheme {
  std::string (*name)(const std::string& manifest, const std::string& token, int64_t number);
  std::string_view (*manifest_of)(std::string_view shard);
  std::vector<std::string> (*listed_in)(const std::string& manifest);
};

// The file and its shards are written under temporary names that follow from its path, so the next
// save to that path can find what a killed one left, and removes it.
class AtomicFile : private SavePlace,
                   public TemporaryFile,
                   public std::enable_shared_from_this<AtomicFile> {
 public:
  static absl::StatusOr<std::shared_ptr<AtomicFile>> Create(const std::string& path,
                                                            const ShardScheme& scheme);
  ~AtomicFile();

  // A further file with a fresh name, which is put in place just before this one.
  absl::Status AddShard();
  // The same for a finished file in this folder, which is renamed then, or removed if Commit fails.
  absl::Status AdoptShard(const std::string& path);
  const std::vector<std::unique_ptr<TemporaryFile>>& shards() const { return shards_; }

  // Finishes the file, and then calls Replace, unless a StagedSaves on this thread takes that over.
  absl::Status Commit();
  // Puts the finished file in place, and removes the shards of the archive that it replaces.
  absl::Status Replace();

  using Staged = std::vector<std::shared_ptr<AtomicFile>>;
  // The list of the innermost StagedSaves on this thread, or null.
  static Staged*& StagedOnThisThread();
  // The temporary name of the file that is staged for `path`, or else `path`.
  static std::string CurrentName(const std::string& path);

 private:
  AtomicFile(SavePlace place, std::string target, const ShardScheme& scheme);
  TemporaryFile& NewShard();
  void RemoveLeftovers() const;
  std::vector<std::string> OwnShardsListedIn(const std::string& path) const;
  absl::Status ReplaceAndKeep();
  absl::Status ReplaceAndClean();
  void SyncDirectory() const;

  ShardScheme scheme_;
  std::string token_;  // In the names of its shards.
  std::string keep_replaced_as_;
  std::vector<std::unique_ptr<TemporaryFile>> shards_;
};

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_ATOMIC_FILE_H_
