// What llama.cpp expects of a GGUF file.

#include "convert/runtimes/runtime.h"
#include "io/foreign/gguf/gguf.h"

namespace tfmt {
namespace {

class LlamaCpp final : public Runtime {
 public:
  explicit LlamaCpp(const InputModel& model) : model_(model) {}

  std::optional<std::string> ObjectionToInput() const override {
    if (model_.config().Text("model_type").empty()) return {};
    return "llama.cpp needs other names, another order of rows and a tokenizer than a model's "
           "folder has; make the GGUF file with its convert_hf_to_gguf.py, and convert that";
  }

  std::optional<Objection> ObjectionTo(const Candidate& tensor, DType dtype,
                                       Format format) const override {
    const Layout& stored = tensor.stored.layout;
    if (stored.rank() > 1 || stored.dtype() != DType::kF32 || stored.is_encoded() ||
        (dtype == DType::kF32 && !format.is_encoded()))
      return {};
    return Objection{Objection::Level::kUnloadable, "llama.cpp needs norms and biases in f32"};
  }

  bool Mixes(Format own, Format /*asked*/) const override { return GgmlFormatOf(own).has_value(); }

 private:
  const InputModel& model_;
};

}  // namespace

std::unique_ptr<Runtime> NewLlamaCppRuntime(const InputModel& model) {
  return std::make_unique<LlamaCpp>(model);
}

}  // namespace tfmt
