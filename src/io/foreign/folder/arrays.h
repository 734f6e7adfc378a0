// The arrays in which a folder's safetensors files hold a quantized layer.

#ifndef TFMT_IO_FOREIGN_FOLDER_ARRAYS_H_
#define TFMT_IO_FOREIGN_FOLDER_ARRAYS_H_

#include <string>
#include <vector>

#include "io/foreign/export.h"

namespace tfmt {

class FolderArrays {
 public:
  // `tensors` are all that the folder gets, and `method` is what FolderMethodOf gives for them.
  // `target` must outlive this object.
  FolderArrays(const ExportTarget& target, const std::vector<Export>& tensors, std::string method);

  // Appends the arrays of `tensor`, and reads no value. They refer to it.
  void Add(const Export& tensor, std::vector<Export>& arrays) const;

  // Adds the jobs that write those arrays at `offsets`. Both must outlive the blueprint. A job
  // makes a note only if it writes a zero of a GPTQ layer that is not in the middle of the codes'
  // range.
  void AddJobs(const Export& tensor, absl::Span<const Export> arrays,
               absl::Span<const int64_t> offsets, Blueprint& blueprint) const;

 private:
  void AddOriginals(const Export& tensor, std::vector<Export>& arrays) const;
  void AddPlanes(const Export& tensor, std::vector<Export>& arrays) const;

  const ExportTarget& target_;
  bool writes_originals_;  // Whether the quantized layers are written just as they were read.
  std::string method_;
};

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_ARRAYS_H_
