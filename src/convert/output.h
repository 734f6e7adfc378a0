// What Convert and Pack share in writing their output.

#ifndef TFMT_CONVERT_OUTPUT_H_
#define TFMT_CONVERT_OUTPUT_H_

#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "convert/decision.h"
#include "io/archive/file_writer.h"
#include "tfmt/convert.h"

namespace tfmt {

struct OutputSize {
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;  // An estimate, from which progress is worked out.
};

// Refuses an extension that names no type that tfmt writes. A path with none gives a .tfmt file.
absl::StatusOr<FileType> StrictOutputType(const std::string& path);

// Runs `write`, which saves the target that it is given, and then commits the save. Meanwhile it
// reports progress, and backs large buffers by files in the output's folder, so that private memory
// stays small whatever the size of a tensor.
absl::Status WriteOutput(ExportTarget target, OutputSize size, const ProgressCallback& progress,
                         absl::FunctionRef<absl::Status(const ExportTarget&)> write);

// The opaque forms that the output keeps. One would be out of date if the values changed, as those
// of a writable input may have.
std::vector<std::string> KeptOpaqueForms(const Archive& input, const Decision& decision);

// The layouts of all variants.
std::vector<Layout> LayoutsOf(const StoredTensor& stored);

// Takes the pages of a tensor that is done with out of the process.
void ReleasePages(const Archive& archive, const std::string& name);

// Writes an archive's tensors into another, with their attributes and ties.
class Copier {
 public:
  Copier(const Archive& input, FileWriter& writer);

  // Writes `values`, which stand for the tensor `name` of the input, as `new_name`.
  absl::Status Copy(const std::string& name, const std::string& new_name, const Tensor& values,
                    const StoreAs& as);
  absl::Status CopyOpaque(const std::string& name, const std::string& new_name,
                          const std::string& key);

 private:
  // The writer ties tensors that share live memory, so a payload is kept until its last use.
  struct Tie {
    int uses_left = 0;
    Storage kept;
  };

  const Archive& input_;
  FileWriter& writer_;
  std::map<size_t, Tie> ties_;  // By payload, for those that several tensors share.
};

// The values of a tensor for reading only, or the bytes of an array whose dtype tfmt lacks.
absl::StatusOr<Tensor> ValuesOrBytes(const Archive& archive, const std::string& name);

}  // namespace tfmt

#endif  // TFMT_CONVERT_OUTPUT_H_
