// What becomes of each tensor in a conversion.
//
// A conversion has three steps. Decide makes one Decision for each tensor, from the input's index
// alone. Check refuses the losses that show in those, and write.h carries them out, refusing the
// losses that depend on values. Errors, notes and dry runs all read the same decisions.
//
// Take --format q4_k for a GGUF file. "blk.0.ffn_up.weight" gets that encoding, and its `rule` says
// so. "blk.0.attn_q.weight" has rows of 576, so it gets q5_0, and its `exception` says that the
// blocks do not fit. "output_norm.weight" stays f32, with an exception too.

#ifndef TFMT_CONVERT_DECISION_H_
#define TFMT_CONVERT_DECISION_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tfmt/quantize.h"

namespace tfmt {

// Why a tensor does not get what a rule asks.
struct Exception {
  enum class Cause {
    kNone,
    kUnsuited,  // The tensor cannot take the rule's value.
    kBytes,     // tfmt can only copy it.
    kDefault,   // It would be a poor default.
    kRuntime,   // The output's runtime wants it otherwise.
  };

  explicit operator bool() const { return cause != Cause::kNone; }

  Cause cause = Cause::kNone;
  // It follows "because", and reads well for one tensor or many: "llama.cpp needs norms in f32".
  // Tensors with the same text are counted together.
  std::string why = {};
};

// Which of the input's values a tensor has, if a runtime rearranged them.
struct Origin {
  struct Part {
    std::string_view source;
    int64_t first = 0;  // The number of its first element in `source`.
  };

  std::vector<Part> parts = {};  // They have one size, and follow each other.
  bool transposed = false;       // Whether the last two axes are swapped after that.
};

struct Decision {
  bool is_left_out() const { return layouts.empty(); }
  // Of the first variant. Requires that the tensor is not left out.
  const Layout& layout() const { return *layouts[0]; }
  void SetLayout(Layout layout) { layouts = {std::make_shared<Layout>(std::move(layout))}; }
  void LeaveOut(std::string why) {
    layouts.clear();
    exception = {Exception::Cause::kRuntime, std::move(why)};
  }

  std::string_view source;  // Its name in the input, which owns the text.
  std::string name;         // Its name in the output.
  // One for each variant. Many tensors share each.
  absl::InlinedVector<std::shared_ptr<const Layout>, 1> layouts = {};
  std::optional<QuantizeOptions> quantize = {};  // If set, it gets new scales.
  // If set, it is quantized to its encoding as Quantize(values, encoding, *importance) does. This
  // is f32, with a row for each matrix of layout() and a number for each column. Rows are quantized
  // alike whether they come alone or with others, as they are without it.
  std::shared_ptr<const Tensor> importance = {};
  std::string rule = {};  // Such as "the format rule 'q4_k'", if one applies.
  Exception exception = {};
  // If set, it gives the values in place of `source`, as for a transposed or stacked tensor. They
  // have the shape of layout(), and are converted to it while they are written.
  std::function<absl::StatusOr<Tensor>()> load = {};
  Origin origin = {};  // The same as data, for a tensor that is decoded.
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_DECISION_H_
