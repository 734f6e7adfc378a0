// OUT.partial: the folder in which the finished parts of an output outlast their process.
//
// It has one file for each file of the output, at its full size, and a journal. The journal starts
// with the blueprint's fingerprint, and gets a record for each part after that part is synced. At
// the commit the files get the output's names as well, and then the folder is removed.

#ifndef TFMT_IO_DRAFT_PARTIAL_FOLDER_H_
#define TFMT_IO_DRAFT_PARTIAL_FOLDER_H_

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/draft/volume_files.h"
#include "io/system/pending_save.h"

namespace tfmt {

class PartialFolder final : public PendingSave {
 public:
  // Its absolute path for a save to `output`, which is on the same file system.
  static std::string PathFor(const std::string& output);
  static bool IsAt(const std::string& path);
  // The name has the fingerprint, so that a late worker of another conversion does not find it.
  static std::string FileIn(const std::string& path, const Blueprint& blueprint, size_t volume,
                            size_t file);
  // The file from which workers read the decisions.
  static std::string DecisionsIn(const std::string& path, const std::string& fingerprint);
  // Opens the files in the folder `path`, and never creates one.
  static VolumeFiles::Opener OpenerFor(const std::string& path, const Blueprint& blueprint);

  // Makes the folder if there is none, and locks it. Refuses one that another save is using, and
  // anything of that name that tfmt did not make for this user. It is removed with this object.
  static absl::StatusOr<std::shared_ptr<PartialFolder>> Claim(const std::string& output);
  ~PartialFolder() override;

  // Reads the journal if `resume` is set and it is this blueprint's. Otherwise it starts afresh.
  absl::Status Prepare(const Blueprint& blueprint, bool resume);
  // Requires that the parts are synced.
  absl::Status Record(const std::vector<FinishedPart>& parts);

  const std::string& path() const { return path_; }
  const std::string& shown_path() const { return save_place_.label; }
  // The notes of each part that is recorded, by its number.
  const std::map<size_t, std::vector<uint64_t>>& finished() const { return finished_; }
  // Whether Prepare found the parts of another save, and removed them.
  bool started_again() const { return started_again_; }

  // Leaves the folder in place, and returns a sentence that says so.
  std::string Keep();
  // Removes the folder once the output is in place. Call it after the output's own Commit.
  absl::Status Commit() { return ReplaceOrStage(); }
  absl::Status Replace() override;

 private:
  PartialFolder(const std::string& shown, const std::string& path)
      : PendingSave(shown, path), path_(path) {}

  std::string PendingNameOf(const std::string& /*path*/) const override { return ""; }
  std::string KeptText() const;
  absl::Status Lock();
  bool HasFilesOf(const Blueprint& blueprint) const;
  bool ReadJournal(const Blueprint& blueprint);
  absl::Status StartAfresh(const Blueprint& blueprint);
  absl::Status AppendToJournal(std::string_view bytes);
  void KeepOnSignal();

  std::string path_;
  bool claimed_ = false;  // Among the threads of this process.
  Descriptor journal_;
  int64_t journal_bytes_ = 0;
  std::chrono::steady_clock::time_point synced_at_ = std::chrono::steady_clock::now();
  TemporaryName name_;  // It is removed while the journal still holds the lock.
  std::map<size_t, std::vector<uint64_t>> finished_;
  bool started_again_ = false;
};

}  // namespace tfmt

#endif  // TFMT_IO_DRAFT_PARTIAL_FOLDER_H_
