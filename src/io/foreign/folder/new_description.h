// Describing a folder's quantization from its layers alone, as each method's loaders read it.

#ifndef TFMT_IO_FOREIGN_FOLDER_NEW_DESCRIPTION_H_
#define TFMT_IO_FOREIGN_FOLDER_NEW_DESCRIPTION_H_

#include <string>
#include <vector>

#include "io/foreign/folder/config.h"
#include "io/foreign/folder/output_layers.h"

namespace tfmt {

// The value of quantization_config. `centered` is as for ConfigFilesOf. Requires that the method is
// not empty, and that CheckDescribable accepts it.
Config NewDescription(const std::string& method, const std::vector<OutputLayer>& layers,
                      bool centered);

// A JSON list of JSON values, each on a line. `depth` counts the objects around the list.
std::string JsonListOf(const std::vector<std::string>& items, int depth);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_NEW_DESCRIPTION_H_
