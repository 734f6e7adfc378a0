// A model's folder, as Hugging Face has it: safetensors files, a config.json and small files such
// as the tokenizer's. The config says how several arrays make up one quantized weight.
//
// Take a config with the quant_method "gptq", 4 bits and groups of 128, and a layer with 4,096
// inputs and 1,024 outputs. The files hold "up.qweight" (512, 1024), "up.qzeros" (32, 128) and
// "up.scales" (32, 1024). JoinFolderLayers sees that these belong together, and the reader offers
// one encoded tensor "up.weight" of shape (1024, 4096), whose planes are those arrays. The writer
// does the reverse: it stores each plane as an array, and derives the config from the tensors'
// formats.

#ifndef TFMT_IO_FOREIGN_FOLDER_FOLDER_H_
#define TFMT_IO_FOREIGN_FOLDER_FOLDER_H_

#include <map>
#include <string>
#include <vector>

#include "io/foreign/folder/config.h"
#include "io/foreign/folder/descriptions.h"
#include "io/foreign/safetensors.h"

namespace tfmt {

inline constexpr char kConfigFile[] = "config.json";
inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kWeightsIndexFile[] = "model.safetensors.index.json";
inline constexpr std::string_view kWeightSuffix = ".weight";

// What a conversion needs to know of the folder that it reads.
struct ModelFolder {
  std::string path;  // Absolute.
  Config config;
  std::map<std::string, Format> joined = {};                   // The encoded tensors, by name.
  std::shared_ptr<const OriginalArrays> original_arrays = {};  // As in the catalog.
  // Those of kQuantizationFiles that the folder has. They describe the layers as they were read.
  std::map<std::string, Config> quantization_files = {};
  bool raw = false;           // Whether the catalog has a `raw_because`.
  bool gives_weights = true;  // If not, it gives only its config and its small files.
};

// `read` reads a safetensors file or an index of them, given its source and its path.
using PathReader = absl::FunctionRef<absl::StatusOr<Catalog>(const std::shared_ptr<const Source>&,
                                                             const std::string&)>;
absl::StatusOr<Catalog> ReadFolderCatalog(const std::string& path, Source::Access access,
                                          PathReader read);

// Whether the name is that of an array of a quantized layer, which means little without a config.
bool IsRawQuantizedArray(std::string_view name);

// compressed-tensors can store a last group that is not full, but its own code refuses to run one.
absl::Status CheckWholeGroups(Format format, DimSpan shape);

// Refuses an encoding that no folder can hold.
absl::Status CheckFolderFormat(Format format);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_FOLDER_H_
