// Accounting for the arrays that are no part of a quantized layer.

#ifndef TFMT_IO_FOREIGN_FOLDER_LEFTOVERS_H_
#define TFMT_IO_FOREIGN_FOLDER_LEFTOVERS_H_

#include <map>
#include <string>
#include <vector>

#include "io/foreign/folder/layers.h"

namespace tfmt {

// Returns what Catalog::quantization_arrays describes. Refuses any other array that lies beside a
// layer or looks quantized. `scales_activations` is whether the method has such arrays at all.
absl::StatusOr<std::map<std::string, std::string>> PlaceLeftovers(const RawArrays& arrays,
                                                                  const std::vector<Layer>& layers,
                                                                  bool scales_activations);

// The same arrays in a file that holds its encoded tensors whole, as a .tfmt copy of a folder does.
std::map<std::string, std::string> CompanionsOfEncodedTensors(const Catalog& catalog);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_LEFTOVERS_H_
