// The arrays in which a folder's safetensors files hold a quantized layer.

#ifndef TFMT_IO_FOREIGN_FOLDER_ARRAYS_H_
#define TFMT_IO_FOREIGN_FOLDER_ARRAYS_H_

#include <optional>
#include <string>
#include <vector>

#include "io/foreign/export.h"

namespace tfmt {

class FolderArrays {
 public:
  // `tensors` are all that the folder gets, and `method` is what FolderMethodOf gives for them.
  // `target` must outlive this object.
  FolderArrays(const ExportTarget& target, const std::vector<Export>& tensors, std::string method);

  // Appends the arrays of `tensor`, and reads no value. They refer to it and to this object, and
  // must be loaded in the order in which they were added.
  void Add(const Export& tensor, std::vector<Export>& arrays);

  // Whether all zeros of the GPTQ layers loaded so far lie in the middle of the codes' range.
  bool centered() const { return centered_; }

 private:
  void AddOriginals(const Export& tensor, std::vector<Export>& arrays) const;
  void AddPlanes(const Export& tensor, std::vector<Export>& arrays);
  absl::Status Encode(const Export& tensor);

  const ExportTarget& target_;
  bool writes_originals_;  // Whether the quantized layers are written just as they were read.
  std::string method_;
  std::optional<Tensor> encoded_;  // The layer whose arrays are being written.
  bool centered_ = true;
};

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_ARRAYS_H_
