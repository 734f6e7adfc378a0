// Writing a folder, or several files of one, so that they appear whole or not at all.

#ifndef TFMT_IO_SYSTEM_ATOMIC_FOLDER_H_
#define TFMT_IO_SYSTEM_ATOMIC_FOLDER_H_

#include <memory>
#include <set>
#include <string>

#include "io/system/pending_save.h"

namespace tfmt {

// The new folder is built beside the old one. It gets a hard link to each file of the old one that
// it does not replace, and then the two are exchanged in one step. So no old file is ever written.
// A folder that cannot be exchanged, such as a mount point, gets its files as move_files.h
// describes.
class AtomicFolder final : public PendingSave {
 public:
  // The absolute path of the folder that a save to `path` writes. It refuses one that cannot be
  // written, and writes nothing.
  static absl::StatusOr<std::string> Locate(const std::string& path);
  // Whether `folder` exists, and is a mount point or lies in a folder that may not be written.
  static bool IsFixedInPlace(const std::string& folder);
  // Settles and removes what killed saves to `path` left. Create does that too.
  static absl::Status RemoveLeftovers(const std::string& path);
  // A folder that did not exist gets no permission beyond `mode`.
  static absl::StatusOr<std::shared_ptr<AtomicFolder>> Create(const std::string& path,
                                                              unsigned mode);
  // For files that take the place of the file `path` in its folder. Readers open the first by name.
  static absl::StatusOr<std::shared_ptr<AtomicFolder>> CreateFilesFor(const std::string& path);

  const std::string& target() const { return target_; }

  // Names are relative to the folder. A subfolder must be added before what it holds.
  absl::Status AddSubfolder(const std::string& name, unsigned mode);
  // The file gets no permission beyond `mode`, or beyond those of a file that it replaces.
  absl::Status AddFile(const std::string& name, unsigned mode,
                       absl::FunctionRef<absl::Status(TemporaryFile&)> write);

  // Gives the names of the old files that are not to be kept, or refuses to replace them. It is
  // called at the last moment, while other saves wait.
  using ObsoleteFiles = std::function<absl::StatusOr<std::set<std::string>>()>;
  absl::Status Commit(ObsoleteFiles find_obsolete);
  absl::Status Replace() override;

 private:
  enum class Way { kExchange, kMoveIn, kMoveInFiles };

  // The temporary folder lies beside `neighbour`.
  AtomicFolder(const std::string& path, std::string target, const std::string& neighbour, Way way)
      : PendingSave(path, neighbour), target_(std::move(target)), way_(way) {}

  // One that has no temporary folder yet.
  static absl::StatusOr<std::shared_ptr<AtomicFolder>> For(const std::string& path);

  void SettleLeftovers() const;
  std::string PendingNameOf(const std::string& path) const override;
  absl::Status MakeTemporary(unsigned mode);
  // Links all that `to` lacks and is not obsolete, in the subfolder `prefix` and below it.
  absl::Status CarryOver(const std::string& from, const std::string& to,
                         const std::string& prefix) const;
  absl::Status Exchange();
  absl::Status MoveIn();
  absl::Status ReplaceOldFiles();

  std::string target_;
  Way way_;
  Descriptor lock_;  // Tells other saves that the temporary folder is no leftover.
  TemporaryName temporary_;
  std::set<std::string> added_;
  ObsoleteFiles find_obsolete_;
  std::set<std::string> obsolete_;
};

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_ATOMIC_FOLDER_H_
