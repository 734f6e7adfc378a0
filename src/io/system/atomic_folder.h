// Writing a folder so that it appears whole or not at all.

#ifndef TFMT_IO_SYSTEM_ATOMIC_FOLDER_H_
#define TFMT_IO_SYSTEM_ATOMIC_FOLDER_H_

#include <memory>
#include <set>
#include <string>

#include "io/system/pending_save.h"

namespace tfmt {

// The new folder is built beside the old one. It gets a hard link to each file of the old one that
// it does not replace, and then the two are exchanged in one step. So no old file is ever written.
class AtomicFolder final : public PendingSave {
 public:
  static absl::StatusOr<std::shared_ptr<AtomicFolder>> Create(const std::string& path);
  ~AtomicFolder() override;

  const std::string& target() const { return target_; }

  // `name` is relative to the folder, and may lie in a subfolder.
  absl::Status AddFile(const std::string& name,
                       absl::FunctionRef<absl::Status(TemporaryFile&)> write);

  // Gives the relative names of the files in an old folder that are not to be kept.
  using ObsoleteFiles = std::set<std::string> (*)(const std::string& folder);
  absl::Status Commit(ObsoleteFiles find_obsolete);
  absl::Status Replace() override;

 private:
  AtomicFolder(const std::string& path, std::string target)
      : PendingSave(path, target), target_(std::move(target)) {}

  std::string PendingName() const override { return temporary_; }
  absl::Status MakeTemporary();
  // Links all that `to` lacks and is not obsolete, in the subfolder `prefix` and below it.
  absl::Status CarryOver(const std::string& from, const std::string& to,
                         const std::string& prefix) const;
  absl::Status Exchange();

  std::string target_;
  std::string temporary_;
  Descriptor lock_;  // Tells other saves that the temporary folder is no leftover.
  ObsoleteFiles find_obsolete_ = nullptr;
  std::set<std::string> obsolete_;
};

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_ATOMIC_FOLDER_H_
