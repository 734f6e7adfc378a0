// Writing a file, with any shards, so that it appears whole or not at all.
//
// Saving "model.tfmt" first writes a file without a name in the same folder. Commit syncs it, links
// it under a temporary name, and renames that over "model.tfmt". A kill before the rename leaves
// the old file, and one after it the new. Shards have a fresh token in their names, so the new ones
// never touch the old ones, which are removed after the rename unless another index names them.

#ifndef TFMT_IO_SYSTEM_ATOMIC_FILE_H_
#define TFMT_IO_SYSTEM_ATOMIC_FILE_H_

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "io/system/pending_save.h"

namespace tfmt {

// How shards are named, and how a finished file lists its own.
struct ShardScheme {
  std::string (*name)(const std::string& manifest, const std::string& token, int64_t number);
  std::string_view (*manifest_of)(std::string_view shard);  // Empty if it is no shard's name.
  std::vector<std::string> (*listed_in)(const std::string& manifest);
};

class AtomicFile final : public PendingSave, public TemporaryFile {
 public:
  // The file and its shards get no permission beyond `mode_limit`.
  static absl::StatusOr<std::shared_ptr<AtomicFile>> Create(const std::string& path,
                                                            const ShardScheme& scheme,
                                                            unsigned mode_limit = 0777);

  // A further file with a fresh name, which is put in place just before this one.
  absl::Status AddShard();
  // The same for a finished file in this folder, which is renamed then, or removed if Commit fails.
  absl::Status AdoptShard(const std::string& path);
  const std::vector<std::unique_ptr<TemporaryFile>>& shards() const { return shards_; }

  // Finishes the file, and then calls Replace, unless a StagedSaves on this thread takes that over.
  absl::Status Commit();
  // Puts the finished file in place, and removes the shards that are no longer needed.
  absl::Status Replace() override;

 private:
  AtomicFile(const std::string& path, const std::string& target, const ShardScheme& scheme)
      : PendingSave(path, target), TemporaryFile(save_place_, target), scheme_(scheme) {}

  std::string PendingNameOf(const std::string& path) const override {
    return path == save_place_.label ? temporary_name() : "";
  }
  TemporaryFile& NewShard();
  absl::Status PutInPlace(bool replace);
  absl::Status ReplaceAndClean();
  // Removes `shards`, and those that were written for this name, unless a file other than the
  // manifest `former` lists them.
  void RemoveUnlistedShards(const std::vector<std::string>& shards,
                            const std::string& former) const;

  ShardScheme scheme_;
  std::string token_;  // In the names of its shards.
  std::vector<std::unique_ptr<TemporaryFile>> shards_;
  std::list<TemporaryName> placed_shards_;  // They have their names, and this file does not yet.
};

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_ATOMIC_FILE_H_
