// The places where a model's folder may describe its quantization: keys of config.json at any
// depth, and files of their own.

#ifndef TFMT_IO_FOREIGN_FOLDER_DESCRIPTIONS_H_
#define TFMT_IO_FOREIGN_FOLDER_DESCRIPTIONS_H_

#include <map>
#include <string>
#include <vector>

#include "io/foreign/folder/config.h"

namespace tfmt {

inline constexpr char kQuantizeConfigFile[] = "quantize_config.json";  // GPTQ's.
inline constexpr char kAwqConfigFile[] = "quant_config.json";
inline constexpr char kModelOptConfigFile[] = "hf_quant_config.json";
// The files that hold nothing but a description. They are stale once a layer changes its encoding.
inline constexpr const char* kQuantizationFiles[] = {
    kQuantizeConfigFile, kAwqConfigFile, kModelOptConfigFile, "quantization_config.json"};

struct QuantizationDescription {
  std::string place;  // Such as "text_config.quantization_config", or the name of a file.
  std::string json;
};

// Erases every description from `config`, and returns them in the config's order. A key that says
// that nothing is quantized, by a value such as null or 0, is no description and stays.
std::vector<QuantizationDescription> TakeQuantization(Config& config);

// Those of kQuantizationFiles that the folder has, by name.
absl::StatusOr<std::map<std::string, Config>> ReadQuantizationFiles(const std::string& folder);

// All descriptions of a folder with this config and these files.
std::vector<QuantizationDescription> DescriptionsOf(Config config,
                                                    const std::map<std::string, Config>& files);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_DESCRIPTIONS_H_
