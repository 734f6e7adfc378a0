// What transformers and mlx-lm expect of a model's folder.

#include "convert/runtimes/runtime.h"

namespace tfmt {
namespace {

class FolderRuntime final : public Runtime {
 public:
  explicit FolderRuntime(const InputModel& model) : model_(model) {}

  std::optional<std::string> ObjectionToInput() const override {
    if (!model_.IsForLlamaCpp()) return {};
    return "a model for llama.cpp has other names and another order of rows than a folder's "
           "runtimes expect; write one .safetensors file to get its tensors as they are";
  }

  std::optional<Objection> ObjectionTo(const Candidate& tensor, DType /*dtype*/,
                                       Format format) const override {
    if (!format.is_encoded() || format->kind() == "mlx" || !IsTokenEmbedding(tensor.name))
      return {};
    return Objection{Objection::Level::kUnloadable, "transformers loads only plain embeddings"};
  }

  bool Mixes(Format own, Format asked) const override { return own->kind() == asked->kind(); }

 private:
  const InputModel& model_;
};

}  // namespace

std::unique_ptr<Runtime> NewFolderRuntime(const InputModel& model) {
  return std::make_unique<FolderRuntime>(model);
}

}  // namespace tfmt
