// The layers of a folder that is being written, and the methods by which it can hold them.

#ifndef TFMT_IO_FOREIGN_FOLDER_OUTPUT_LAYERS_H_
#define TFMT_IO_FOREIGN_FOLDER_OUTPUT_LAYERS_H_

#include <string>
#include <vector>

#include "io/foreign/export.h"
#include "io/foreign/folder/roles.h"

namespace tfmt {

// A tensor of two or more axes. It refers to its Export.
struct OutputLayer {
  bool is_plain() const { return !format.is_encoded(); }

  std::string_view module;
  Role role;
  Format format;
  bool has_input_scale;  // Whether its activations are quantized with a stored scale.
};

std::vector<OutputLayer> OutputLayersOf(const std::vector<Export>& tensors);

// A parameter of an encoding, or `usual` if the encoding's name leaves it out.
std::string FormatParam(Format format, const std::string& key, const std::string& usual = "");

// How a config would describe the quantized tensors: "gptq", "awq", "mlx", "compressed_tensors",
// "fp8" or "mxfp4". It is "" if there are none, and else the kind of the first one.
// CheckDescribable tells whether all of them fit the method.
absl::StatusOr<std::string> FolderMethodOf(const std::vector<Export>& tensors);

// Refuses tensors that no new config of this method can describe.
absl::Status CheckDescribable(const std::string& method, const std::vector<Export>& tensors);

// The input's name of a tensor.
const std::string& InputNameOf(const ExportTarget& target, const Export& tensor);

// Whether each quantized tensor comes from the input folder, in the encoding that it had there.
// The input's config and arrays are then written again, since they may say more than the encodings.
bool KeepsInputQuantization(const ExportTarget& target, const std::vector<Export>& tensors);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_OUTPUT_LAYERS_H_
