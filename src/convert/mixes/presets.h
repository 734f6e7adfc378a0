// llama.cpp's named mixes of types, such as Q4_K_M. The facts are those of its src/llama-quant.cpp.

#ifndef TFMT_CONVERT_MIXES_PRESETS_H_
#define TFMT_CONVERT_MIXES_PRESETS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/metadata.h"

namespace tfmt {

struct Preset {
  // Any case will do. Null if llama.cpp has no such preset.
  static const Preset* Find(std::string_view name);
  // Those that tfmt can write, with commas between them.
  static std::string WritableNames();

  std::string_view name;
  uint32_t file_type;     // For general.file_type.
  std::string_view type;  // That of most weights. tfmt may be unable to write it.
};

// A weight that a preset quantizes.
struct PresetWeight {
  std::string_view name;
  int64_t columns;
};

// The name of the type that the preset asks for each of `weights`, before any fallback for its
// shape. `metadata` is the model's. A few choices depend on whether there is an importance matrix.
std::map<std::string_view, std::string_view> PresetTypes(const Preset& preset,
                                                         std::vector<PresetWeight> weights,
                                                         const TypedMetadata& metadata,
                                                         bool has_imatrix);

}  // namespace tfmt

#endif  // TFMT_CONVERT_MIXES_PRESETS_H_
