// The names of the safetensors files in a model's folder, and which of them are the model's
// weights.

#ifndef TFMT_IO_FOREIGN_FOLDER_WEIGHT_FILES_H_
#define TFMT_IO_FOREIGN_FOLDER_WEIGHT_FILES_H_

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tfmt {

inline constexpr char kTransformersStem[] = "model";
inline constexpr char kDiffusersStem[] = "diffusion_pytorch_model";
inline constexpr char kAdapterStem[] = "adapter_model";  // PEFT's.

// What the files of one set of weights share. "model.fp16-00001-of-00002.safetensors" and
// "model.safetensors.index.fp16.json" both have the stem "model" and the variant "fp16".
struct WeightsName {
  // Gives nothing unless `file` names a safetensors file or an index of them.
  static std::optional<WeightsName> Of(std::string_view file);
  friend bool operator==(const WeightsName&, const WeightsName&) = default;

  // Whether the stem is one of the three that runtimes look for.
  bool is_usual() const;
  // The name of the file `number` of `count`, counting from 0.
  std::string File(size_t number, size_t count) const;
  std::string Index() const;

  std::string stem = kTransformersStem;
  std::string variant = {};
};

// Removes the "-00001-of-00002" from a name.
std::string WithoutShardNumbers(std::string_view name);

// The names in a local or remote folder that do not start with a dot.
absl::StatusOr<std::set<std::string>> VisibleNamesIn(const std::string& folder);

// The name of the safetensors file, or of the index, that a runtime would load from `folder`.
absl::StatusOr<std::string> FindWeights(const std::string& folder);

// The names of the files that make up the weights which FindWeights found as `found`, with any
// index.
std::set<std::string> FilesOfWeights(const std::string& folder, const std::string& found);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_WEIGHT_FILES_H_
