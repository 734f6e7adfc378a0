// Making one config, of one method, from all that a folder says about its quantization.

#ifndef TFMT_IO_FOREIGN_FOLDER_METHODS_SETTINGS_H_
#define TFMT_IO_FOREIGN_FOLDER_METHODS_SETTINGS_H_

#include <vector>

#include "io/foreign/folder/descriptions.h"
#include "io/foreign/folder/methods/method.h"

namespace tfmt {

struct QuantizationSettings {
  Method method;
  Config config;
};

// Refuses a place, a method or a key that tfmt does not know, and descriptions that disagree.
// Requires at least one description.
absl::StatusOr<QuantizationSettings> ReadSettings(
    const RawArrays& arrays, const std::vector<QuantizationDescription>& descriptions);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_METHODS_SETTINGS_H_
