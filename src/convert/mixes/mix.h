// A mix gives each weight a type of its own. It comes from one of llama.cpp's presets, from another
// file, or from a budget. Rules with globs override it.

#ifndef TFMT_CONVERT_MIXES_MIX_H_
#define TFMT_CONVERT_MIXES_MIX_H_

#include <map>

#include "convert/decision.h"
#include "convert/input_model.h"
#include "convert/selection.h"

namespace tfmt {

// The built-in encoding of this name, if tfmt can quantize to it.
std::optional<Format> WritableEncoding(std::string_view name);

// What a mix asks for one tensor.
struct MixedType {
  std::optional<Format> encoding = {};
  std::optional<DType> dtype = {};  // With neither, the mix leaves the tensor as it is.
  Exception exception = {};
  absl::Status refusal = {};  // Unless a rule overrides the mix, this stops the conversion.
};

// A selected tensor that llama.cpp runs in any type.
struct Weight {
  size_t number;  // Its place in the selection.
  Dims shape;
};

struct Mix {
  // `choice` is the value of Rules::mix.
  static absl::StatusOr<Mix> Read(const std::string& choice, const InputModel& model,
                                  const Selection& selection, bool has_imatrix);
  // One that leaves every tensor as it is, and says why for all but the `weights`. Refuses a model
  // that has none.
  static absl::StatusOr<Mix> Blank(std::string rule, const InputModel& model,
                                   const Selection& selection, std::vector<Weight>& weights);

  std::string rule;                        // As in Decision: "the mix Q4_K_M".
  std::vector<MixedType> types;            // For each selected tensor.
  std::optional<uint32_t> file_type = {};  // For general.file_type.
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_MIXES_MIX_H_
