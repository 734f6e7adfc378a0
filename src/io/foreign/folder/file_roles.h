// What each file in a model's folder is to that model, as far as its name tells.

#ifndef TFMT_IO_FOREIGN_FOLDER_FILE_ROLES_H_
#define TFMT_IO_FOREIGN_FOLDER_FILE_ROLES_H_

#include <string>

#include "io/foreign/folder/weight_files.h"

namespace tfmt {

inline constexpr char kAdapterConfigFile[] = "adapter_config.json";

enum class FileRole {
  kWeights,    // The model's weights in any form that a loader of folders takes: pytorch_model.bin.
  kExport,     // A copy for another runtime that is published with the model: onnx/model.onnx.
  kLooseCopy,  // A copy that stands alone: model.gguf, or checkpoint-500/.
  kDescription,  // What runtimes load with the weights: the tokenizer, or the module 2_Dense/.
  kPart,         // Other weights, or a subfolder's config. They may as well be the user's own.
  kOther,        // Anything else, such as a README.
};

// `name` is relative to `folder`, whose model has the weights `weights`.
FileRole RoleOfFile(const std::string& folder, const std::string& name, const WeightsName& weights);

// Whether a subfolder of this name can hold files with the role kDescription or kExport.
bool IsSubfolderOfAModel(const std::string& name);

// Whether the file holds nothing but a description of the quantization.
bool IsQuantizationFile(std::string_view name);

// Whether files of this name usually hold keys, tokens or passwords.
bool IsSecretFile(std::string_view base_name);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_FILE_ROLES_H_
