// What the commands that read and write files share.

#ifndef TFMT_TOOLS_CLI_FILES_H_
#define TFMT_TOOLS_CLI_FILES_H_

#include <map>
#include <string>

#include "cli/commands.h"
#include "core/json.h"
#include "tfmt/archive.h"

namespace tfmt::cli {

absl::StatusOr<Archive> OpenInput(const std::string& path, const Arguments& arguments);

// Checks the output's extension. From then on, large buffers are backed by files in its folder, so
// that private memory stays small whatever the size of a tensor.
absl::StatusOr<FileType> PrepareOutput(const Arguments& arguments);
// Refuses an `output`, given with `flag`, that is the file `kept`.
absl::Status CheckOtherFile(std::string_view flag, const std::string& output,
                            const std::string& kept);
absl::StatusOr<ArchiveWriter> CreateWriter(const Arguments& arguments, const Metadata& metadata);

// The layouts of all variants.
std::vector<Layout> LayoutsOf(const StoredTensor& stored);

// Writes an archive's tensors into another, with their attributes and ties.
class Copier {
 public:
  Copier(const Archive& input, ArchiveWriter& writer);

  absl::Status Copy(const std::string& name, const StoreAs& as);
  absl::Status CopyOpaque(const std::string& name, const std::string& key);

 private:
  // The writer ties tensors that share live memory, so a payload is kept until its last use.
  struct Tie {
    int uses_left = 0;
    Storage kept;
  };

  const Archive& input_;
  ArchiveWriter& writer_;
  std::map<int64_t, Tie> ties_;  // By offset.
};

// The sum of all tensors' total_bytes.
int64_t TotalBytes(const Archive& archive);

// One tensor of `tfmt inspect --json`.
Json::Members DescribeTensor(const Archive& archive, const std::string& name);

// Says what was written; as JSON, with `more` added.
absl::Status ReportWritten(const Arguments& arguments, Json::Members more = {});

}  // namespace tfmt::cli

#endif  // TFMT_TOOLS_CLI_FILES_H_
