// Joining the arrays of each quantized layer into one encoded tensor, or else leaving all raw.
//
// All layers are joined or none, since no config could describe a mixture. Joining needs every
// array beside a layer to be accounted for: it is a part of the layer, its bias, or a companion,
// which is an array such as input_scale that stays a tensor and goes with the quantization.

#ifndef TFMT_IO_FOREIGN_FOLDER_JOIN_H_
#define TFMT_IO_FOREIGN_FOLDER_JOIN_H_

#include <string>
#include <vector>

#include "io/catalog.h"
#include "io/foreign/folder/descriptions.h"

namespace tfmt {

// Joins the layers of a folder's `catalog`, or sets its `raw_because` and adds a note. A catalog
// with no sign of a quantization stays as it is.
void JoinFolderLayers(const std::string& folder,
                      const std::vector<QuantizationDescription>& descriptions, Catalog& catalog);

// The same for a file that is opened on its own, or for tensors in memory, whose `path` is empty.
// Only scaled FP8 weights in safetensors are joined, since all others need a config.
void JoinFileLayers(const std::string& path, Catalog& catalog);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_JOIN_H_
