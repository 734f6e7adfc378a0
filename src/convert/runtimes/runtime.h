// What the program that will load a conversion's output expects of it.
//
// The rules say what the user wants, and a Runtime says what loads. It decides by a tensor's role,
// which shows in its rank, suffix and dtype, and by a short list of exceptions. It knows no
// architecture.

#ifndef TFMT_CONVERT_RUNTIMES_RUNTIME_H_
#define TFMT_CONVERT_RUNTIMES_RUNTIME_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convert/decision.h"
#include "convert/input_model.h"
#include "tfmt/loss.h"

namespace tfmt {

// A tensor that is being decided.
struct Candidate {
  std::string_view source;  // Its name in the input.
  std::string_view name;    // Its name in the output.
  const StoredTensor& stored;
  bool may_requantize = false;  // Whether its codes may change.
};

struct Objection {
  enum class Level {
    kPoorDefault,  // A bare rule skips the tensor, and any glob takes it.
    kHarmful,      // A wildcard skips it too, and its exact name takes it.
    kUnloadable,   // Even its exact name needs --allow unloadable.
  };

  Level level;
  std::string why;  // As in Exception.
};

// This base expects nothing. It stands for memory, and for files that belong to no one runtime.
class Runtime {
 public:
  virtual ~Runtime() = default;

  // Why the runtime cannot load anything that is made from this input, with the way out.
  virtual std::optional<std::string> ObjectionToInput() const { return {}; }
  // Why it can run no tensor in an encoding that a rule names, with the way out.
  virtual std::optional<std::string> ObjectionToEncoding(Format /*encoding*/) const { return {}; }

  // The encoding that a rule means for this tensor. The rule stated the parameters `stated`, and
  // the runtime may choose the others. `dtype` is what the tensor would have without the encoding.
  virtual absl::StatusOr<Format> Complete(Format encoding, const FormatParams& /*stated*/,
                                          const Candidate& /*tensor*/, DType /*dtype*/) const {
    return encoding;
  }
  // Why the tensor should not be stored with this dtype and format. The dtype of an encoding is
  // f32, and a plain cast has the format `strided`. It is asked for each rule that would apply,
  // before the blocks are known to fit. It is also asked for an encoded tensor that no rule
  // changes.
  virtual std::optional<Objection> ObjectionTo(const Candidate& /*tensor*/, DType /*dtype*/,
                                               Format /*format*/) const {
    return {};
  }
  // What to try, in order, for a tensor that the blocks of `encoding` do not fit.
  virtual std::vector<Format> Fallbacks(Format /*encoding*/) const { return {}; }
  // Whether a tensor may stay in the encoding `own` while a rule gives `asked` to the others. If
  // not, it is decoded.
  virtual bool Mixes(Format /*own*/, Format /*asked*/) const { return true; }

  // Renames, transposes, stacks or leaves out tensors, once all rules have been applied.
  virtual absl::Status Arrange(std::vector<Decision>& /*decisions*/,
                               const AllowedLosses& /*allow*/) const {
    return absl::OkStatus();
  }
};

// `model` must outlive the results.
std::unique_ptr<Runtime> NewLlamaCppRuntime(const InputModel& model);
// transformers or mlx-lm, whichever loads a tensor's encoding.
std::unique_ptr<Runtime> NewFolderRuntime(const InputModel& model);

inline std::unique_ptr<Runtime> RuntimeFor(const InputModel& model, FileType output) {
  if (output == FileType::kGguf) return NewLlamaCppRuntime(model);
  return output == FileType::kFolder ? NewFolderRuntime(model) : std::make_unique<Runtime>();
}

}  // namespace tfmt

#endif  // TFMT_CONVERT_RUNTIMES_RUNTIME_H_
