// Reading llama.cpp's importance matrices, in their GGUF form and in the older ".dat" form.
//
// For each weight of a model, such a file tells how large the inputs were that met each of its
// columns while the model read some text.

#ifndef TFMT_CONVERT_MIXES_IMATRIX_FILE_H_
#define TFMT_CONVERT_MIXES_IMATRIX_FILE_H_

#include <map>
#include <string>

#include "tfmt/archive.h"

namespace tfmt {

struct ImatrixFile {
  struct Entry {
    // The f32 sums of the squared inputs, with a row for each expert. A ".dat" file does not tell
    // the experts apart, and has one axis.
    Tensor sums;
    double count;  // The sums, divided by this, are means over the experts' tokens.
  };

  // Checks the file's structure. The numbers stay in the file until they are used.
  static absl::StatusOr<ImatrixFile> Read(const std::string& path);

  // The keys with which llama-quantize records that it used the file.
  TypedMetadata Record() const;

  std::string path;
  std::map<std::string, Entry, std::less<>> entries = {};  // By the weight's name in a GGUF model.
  std::string dataset = {};
  int64_t chunks = 0;
};

// Whether a key of metadata is one that ImatrixFile::Record may give.
bool IsImatrixKey(std::string_view key);

}  // namespace tfmt

#endif  // TFMT_CONVERT_MIXES_IMATRIX_FILE_H_
