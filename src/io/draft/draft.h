// The tensors of an output, from when they are planned until their files are finished.
//
// A small output, or one whose input could not be recognized again, is written straight into its
// temporary files. Any other is first written into OUT.partial, from where a later process can go
// on, and to which other machines can write.

#ifndef TFMT_IO_DRAFT_DRAFT_H_
#define TFMT_IO_DRAFT_DRAFT_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/draft/volume_files.h"
#include "io/system/temporary_file.h"

namespace tfmt {

class PartialFolder;

// Has other processes write parts. It is called on the thread that started the save.
class PartExecutor {
 public:
  struct Work {
    std::string folder;  // OUT.partial.
    std::string fingerprint;
    std::vector<std::vector<size_t>> batches;  // The numbers of the parts for each worker's call.
  };
  // Takes what WriteBatch has returned for some batches. It should be called several times a
  // second, even with none.
  using Receiver = std::function<absl::Status(const std::vector<std::string>& reports)>;

  virtual absl::Status Run(const Work& work, const Receiver& receive) = 0;

 protected:
  ~PartExecutor() = default;
};

struct DraftOptions {
  // Whether the blueprint depends on the version of each input, so that its parts can be used
  // again.
  bool resumable = false;
  // Fails if the bytes that were read so far may not be the input's. It is called for every few
  // parts, and once more `at_end`, when it may take longer. It may be empty.
  std::function<absl::Status(bool at_end)> check_input = {};
  PartExecutor* executor = nullptr;
};

class Draft {
 public:
  // `output` is the path that the user gave. The blueprint must outlive the draft.
  Draft(const Blueprint& blueprint, std::string output, WriteWatcher watcher, DraftOptions options);

  // Gives the empty files of a volume all that its jobs write.
  absl::Status Fill(size_t volume, absl::Span<TemporaryFile* const> files);
  // What the jobs have noted, in their order. Requires that all volumes are filled.
  std::vector<uint64_t> Notes() const;

  // Ends the draft after the output's Commit, and returns sentences for the user.
  absl::StatusOr<std::vector<std::string>> Commit();
  // Ends it after an error, and returns that. If the finished parts are kept, it says so.
  absl::Status Abandon(const absl::Status& error);

 private:
  absl::Status Start();
  absl::Status WriteMissingParts();
  absl::Status Distribute(const VolumeFiles& files, const std::vector<size_t>& numbers);
  absl::Status Settle(const VolumeFiles& files, const std::vector<FinishedPart>& parts);
  absl::Status FillInPlace(size_t volume, absl::Span<TemporaryFile* const> files);

  const Blueprint& blueprint_;
  std::string output_;
  WriteWatcher watcher_;
  DraftOptions options_;
  bool started_ = false;
  std::shared_ptr<PartialFolder> partial_;
  std::map<size_t, std::vector<uint64_t>> notes_;  // By part, if there is no partial folder.
  std::vector<std::string> sentences_;
};

// In a worker: refuses an OUT.partial that is not there.
absl::Status CheckWorkerSees(const std::string& folder);
// In a worker: writes and syncs some parts, and returns a report for the PartExecutor to pass on.
absl::StatusOr<std::string> WriteBatch(const Blueprint& blueprint, const std::string& folder,
                                       const std::vector<size_t>& numbers);

// The sentence that says where an error has left finished parts, or "".
std::string KeptPartsText(const absl::Status& error);

}  // namespace tfmt

#endif  // TFMT_IO_DRAFT_DRAFT_H_
