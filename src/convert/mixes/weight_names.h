// What llama.cpp calls a weight. Presets, importance matrices and the estimate of a loss all go by
// those names.

#ifndef TFMT_CONVERT_MIXES_WEIGHT_NAMES_H_
#define TFMT_CONVERT_MIXES_WEIGHT_NAMES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tfmt {

inline constexpr std::string_view kGgufEmbedding = "token_embd.weight";
inline constexpr std::string_view kGgufOutput = "output.weight";
inline constexpr std::string_view kGgufOutputNorm = "output_norm.weight";

struct WeightName {
  // "model.layers.3.mlp.up_proj.weight" gives "blk.3.ffn_up.weight". A name that is already
  // llama.cpp's, or that is not known, stays as it is.
  static WeightName Of(std::string_view name);

  // 3, or nothing for a weight outside the layers.
  std::optional<int64_t> layer() const;
  // "ffn_up".
  std::string_view kind() const;

  std::string text;
  // If the tensor is one expert's matrix, its place in the stack that `text` names.
  std::optional<int64_t> expert = {};
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_MIXES_WEIGHT_NAMES_H_
