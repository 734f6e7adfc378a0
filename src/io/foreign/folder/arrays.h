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
  // `method` is what FolderMethodOf gives.
  explicit FolderArrays(std::string method) : method_(std::move(method)) {}

  // Appends the arrays of `tensor`, and reads no value. They refer to it and to this object, and
  // must be loaded in the order in which they were added.
  void Add(const Export& tensor, std::vector<Export>& arrays);

  // Whether all zeros of the GPTQ layers loaded so far lie in the middle of the codes' range.
  bool centered() const { return centered_; }

 private:
  absl::Status Encode(const Export& tensor);

  std::string method_;
  std::optional<Tensor> encoded_;  // The layer whose arrays are being written.
  bool centered_ = true;
};

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_ARRAYS_H_
