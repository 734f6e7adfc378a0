// What the runtimes of a model's folder expect. A tensor's encoding tells which one will load it:
// mlx-lm for mlx, and transformers for all others.

#include <algorithm>

#include "base/status.h"
#include "convert/output.h"
#include "convert/runtimes/mlx_lm.h"
#include "convert/runtimes/transformers.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/output_layers.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// Whether the zeros of a tensor's groups may lie elsewhere than in the middle of the codes' range.
bool MayBeAsymmetric(const StoredTensor& stored) {
  const Format own = stored.layout.format();
  if (IsOfKind(own, "gptq")) return FormatParam(own, "symmetric") == "false";
  if (IsOfKind(own, "compressed_tensors matmul_nbits"))
    return FormatParam(own, "zero_points") != "none";
  return IsOfKind(own, "awq mlx") || stored.quantized;
}

// Swaps the last two axes of a tensor, on its way to the output.
absl::Status Transpose(const FolderModel& model, Decision& decision) {
  const Layout& before = decision.layout();
  const int rank = before.rank();
  Dims shape(before.shape().begin(), before.shape().end());
  std::swap(shape[rank - 2], shape[rank - 1]);
  TFMT_ASSIGN_OR_RETURN(
      Layout after,
      Layout::Create(before.dtype(), shape, before.is_encoded() ? before.format() : Format()));
  decision.SetLayout(std::move(after));
  decision.origin.transposed = true;
  decision.load = [archive = model.input().archive(), source = decision.source,
                   rank]() -> absl::StatusOr<Tensor> {
    TFMT_ASSIGN_OR_RETURN(const Tensor stored, ValuesOrBytes(archive, std::string(source)));
    return rank == 2 ? Permute(stored, {1, 0}) : Permute(stored, {0, 2, 1});
  };
  return absl::OkStatus();
}

class FolderRuntime final : public Runtime {
 public:
  explicit FolderRuntime(const InputModel& input) : model_(input) {}

  std::optional<std::string> ObjectionToInput() const override {
    if (!model_.input().IsForLlamaCpp()) return {};
    return "a model for llama.cpp has other names and another order of rows than a folder's "
           "runtimes expect; give your copy of llama.cpp and the original's config (--llama-cpp "
           "DIR "
           "--config FOLDER), or write one .safetensors file to get its tensors as they are";
  }

  std::optional<std::string> ObjectionToEncoding(Format encoding) const override {
    if (!CheckFolderFormat(encoding).ok()) return {};  // The folder's own error says more.
    if (!model_.input().config().Json("_diffusers_version").empty()) {
      return Cat("diffusers loads no folder in ", encoding->kind(),
                 "; cast the weights (--dtype bf16), or write a .gguf file");
    }
    if (IsOfKind(encoding, "mlx")) return MlxObjectionToModel(model_);
    return TransformersObjectionToEncoding(model_, encoding);
  }

  absl::StatusOr<Format> Complete(Format encoding, const FormatParams& stated,
                                  const Candidate& tensor, DType dtype) const override {
    if (!IsOfKind(encoding, "mlx compressed_tensors gptq")) return encoding;
    const Format own = tensor.stored.layout.format();
    const bool keeps_codes =
        !tensor.may_requantize && (own.is_encoded() || tensor.stored.quantized);
    FormatParams params = encoding->params();
    const auto choose = [&](const std::string& key, std::string value) {
      if (!stated.contains(key)) params[key] = std::move(value);
    };
    if (keeps_codes && IsOfKind(own, "mlx compressed_tensors gptq awq")) {
      choose("scale_dtype", FormatParam(own, "scale_dtype", "f16"));
    } else if (!keeps_codes && !IsOfKind(encoding, "gptq")) {
      // Runtimes cast the scales to the model's dtype, or compute in a wider one.
      const bool is_models = IsFloat(dtype) && BitWidth(dtype) == 16;
      const bool is_cast = dtype == DType::kF32 && dtype != tensor.stored.layout.dtype();
      choose("scale_dtype", Cat(is_models || is_cast ? dtype : model_.input().float_dtype()));
    }
    // llama.cpp's mixes give the embedding and the output layer more bits than the others.
    if (keeps_codes && IsOfKind(encoding, "mlx") && IsOfKind(own, "q5_0 q5_1 q8_0") &&
        IsEmbeddingOrOutput(tensor) && ParseInteger(params["bits"]) < own->kind()[1] - '0')
      params["bits"] = own->kind().substr(1, 1);
    // transformers has no zero points for experts, so if these are not centered, the save fails.
    const bool must_be_symmetric =
        IsOfKind(encoding, "compressed_tensors") && model_.RoleOf(tensor) == Role::kExpert;
    const bool is_asymmetric =
        FormatParam(encoding, "symmetric") == "false" ||
        (keeps_codes && MayBeAsymmetric(tensor.stored) && !must_be_symmetric);
    if (IsOfKind(encoding, "gptq") && is_asymmetric) choose("version", "2");
    if (IsOfKind(encoding, "compressed_tensors") && !is_asymmetric) choose("zero_points", "none");
    return MakeFormat(encoding->kind(), params);
  }

  std::optional<Objection> ObjectionTo(const Candidate& tensor, DType /*dtype*/,
                                       Format format) const override {
    if (!format.is_encoded() || !CheckFolderFormat(format).ok()) return {};
    if (model_.HasInputsFirst(tensor.source) && format != tensor.stored.layout.format()) {
      const DimSpan shape = tensor.stored.layout.shape();
      if (!Layout::Create(DType::kF32, {shape[1], shape[0]}, format).ok()) {
        return Objection{Objection::Level::kUnloadable,
                         Cat("the blocks of ", format.name(), " do not fit")};
      }
    }
    if (IsOfKind(format, "mlx") && !tensor.may_requantize && IsEmbeddingOrOutput(tensor) &&
        IsOfKind(tensor.stored.layout.format(), "q6_k")) {
      return Objection{Objection::Level::kPoorDefault,
                       "mlx cannot hold q6_k, so without --requantize its values are decoded"};
    }
    return IsOfKind(format, "mlx") ? MlxObjectionTo(model_, tensor, format)
                                   : TransformersObjectionTo(model_, tensor, format);
  }

  bool Mixes(Format own, Format asked) const override {
    if (IsOfKind(own, "mxfp4_planes")) return IsOfKind(asked, "mlx") && model_.HasEncoding("mlx");
    return own->kind() == asked->kind();
  }

  absl::Status Arrange(std::vector<Decision>& decisions,
                       const AllowedLosses& allow) const override {
    const auto any = [&](auto has) {
      return std::ranges::any_of(decisions, [&](auto& d) { return !d.is_left_out() && has(d); });
    };
    const bool is_quantized_anew =
        any([&](const Decision& d) { return d.layout().is_encoded() && ChangesEncoding(d); });
    // A folder whose layers stay as they are also keeps their names and shapes.
    const ModelFolder* folder = model_.input().catalog().folder.get();
    const auto differs_from_folder = [&](const Decision& decision) {
      const auto joined = folder->joined.find(std::string(decision.source));
      if (joined == folder->joined.end()) return decision.layout().is_encoded();
      return joined->second != decision.layout().format();
    };
    if (folder != nullptr && !any(differs_from_folder)) return absl::OkStatus();
    if (is_quantized_anew) LeaveOutQuantizationArrays(decisions);
    for (Decision& decision : decisions) {
      if (!decision.is_left_out()) TFMT_RETURN_IF_ERROR(OrderAxes(decision));
    }
    if (any([](const Decision& d) { return IsOfKind(d.layout().format(), "mlx"); }))
      return ArrangeForMlx(model_, decisions, allow);
    if (model_.HasEncoding("mlx")) TFMT_RETURN_IF_ERROR(ArrangeFromMlx(model_, decisions));
    TFMT_RETURN_IF_ERROR(ArrangeForTransformers(model_, decisions));
    const bool is_changed = any([&](const Decision& d) { return ChangesEncoding(d); });
    return is_changed ? CheckMixForTransformers(model_, decisions, allow) : absl::OkStatus();
  }

 private:
  bool IsEmbeddingOrOutput(const Candidate& tensor) const {
    const Role role = model_.RoleOf(tensor);
    return role == Role::kEmbedding || role == Role::kOutput;
  }

  bool ChangesEncoding(const Decision& decision) const {
    const Layout& stored = model_.StoredLayout(decision.source);
    return (stored.is_encoded() || decision.layout().is_encoded()) &&
           stored.format() != decision.layout().format();
  }

  // A new config describes only the weights, so no layer keeps an array such as input_scale.
  void LeaveOutQuantizationArrays(std::vector<Decision>& decisions) const {
    const auto& arrays = model_.input().catalog().quantization_arrays;
    for (Decision& decision : decisions) {
      if (!decision.is_left_out() && arrays.contains(std::string(decision.source)))
        decision.LeaveOut("such arrays belong to the input's quantization");
    }
  }

  // Quantized layers are (outputs, inputs), but the plain weights of some classes are the reverse.
  absl::Status OrderAxes(Decision& decision) const {
    const Layout& stored = model_.StoredLayout(decision.source);
    const bool is_plain = !decision.layout().is_encoded();
    if (model_.IsConv1D(decision.source)) {
      if (model_.HasInputsFirst(decision.source) == is_plain) return absl::OkStatus();
      const bool has_blocks_of_inputs = stored.strides()[0] == 1;
      if (!stored.is_encoded() || is_plain || has_blocks_of_inputs)
        return Transpose(model_, decision);
      return Invalid("the groups of ", Quoted(decision.source), " lie along its outputs, which no ",
                     "runtime loads; decode the model first (--dtype bf16)");
    }
    if (!is_plain || !IsGptOssStack(decision.source)) return absl::OkStatus();
    decision.name.resize(ModuleNameOf(decision.name).size());
    return Transpose(model_, decision);
  }

  // Whether the tensor holds gpt-oss's experts as MXFP4 has them, though a load may have decoded
  // it.
  bool IsGptOssStack(std::string_view source) const {
    const Layout& stored = model_.StoredLayout(source);
    const std::string_view module = ModuleNameOf(source);
    if (stored.rank() != 3 || module == source ||
        !ListsWord("gate_up_proj down_proj", LastWordOf(module)))
      return false;
    const auto has_sibling = [&](std::string_view name) {
      return model_.input().archive().Contains(Cat(module.substr(0, module.rfind('.') + 1), name));
    };
    // MLX's copy of the model has up_proj apart.
    return IsOfKind(stored.format(), "mxfp4_planes") ? !has_sibling("up_proj.weight")
                                                     : has_sibling("gate_up_proj_bias");
  }

  FolderModel model_;
};

}  // namespace

std::unique_ptr<Runtime> NewFolderRuntime(const InputModel& model) {
  return std::make_unique<FolderRuntime>(model);
}

}  // namespace tfmt
