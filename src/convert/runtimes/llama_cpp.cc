// What llama.cpp expects of a GGUF file. The facts are those of its src/llama-quant.cpp, of the
// operation that src/llama-arch.cpp lists for each tensor, and of its converter.

#include <algorithm>
#include <filesystem>

#include "base/status.h"
#include "convert/own_input.h"
#include "convert/runtimes/runtime.h"
#include "encoding/built_in/kinds.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/gguf/gguf.h"

namespace tfmt {
namespace {

// What llama.cpp does with a tensor, which decides the types that it may have.
enum class GgufRole {
  kMatrix,       // It is multiplied with, or its rows are looked up. Any type runs.
  kSensitive,    // It is a small matrix that steers the model. Any type runs, but may run badly.
  kConvolution,  // It is the kernel of a convolution, in f16 or f32.
  kElementwise,  // It is added or multiplied element by element, in f32.
};

// Parts of the names of weights that are elementwise, although they have several axes.
constexpr std::string_view kElementwiseWeights[] = {"norm",
                                                    "token_types",
                                                    ".position_embd",
                                                    "pos_embd",
                                                    "rel_pos",
                                                    "stream_embd",
                                                    "lilicorr.rank_",
                                                    "lilicorr.slot_",
                                                    "_ape.",
                                                    "_clip.",
                                                    "engram_gate",
                                                    "depth_mem_entry_bias",
                                                    "depth_mem_stream_gate",
                                                    "ssm_conv1d",
                                                    "time_mix_first",
                                                    "time_mix_lerp",
                                                    "time_mix_decay."};

// Parts of the names of the matrices that llama-quantize or the converter spares.
constexpr std::string_view kSensitiveWeights[] = {
    // They choose experts or tokens.
    "ffn_gate_inp", "router", "indexer.",
    // They hold positions or codes.
    "position_embd", "attn_rel_b", "codebook", "code_embd", "wav.quant.", "ffn_exp_embd",
    // They mix the streams between layers.
    "altup", "laurel", "per_layer_model_proj", "hc_", "mudd_", "depth_mem_", ".loop_", "_res_query",
    "attn_pass_lora", "patch_merger", "decision."};

template <size_t kCount>
bool HasAnyPart(std::string_view name, const std::string_view (&parts)[kCount]) {
  return std::any_of(parts, parts + kCount,
                     [&](auto part) { return name.find(part) != name.npos; });
}

// RWKV's low-rank factors, such as time_mix_w1 and time_mix_decay_w2, end in their number.
bool IsRwkvFactor(std::string_view name) {
  constexpr std::string_view kEndings[] = {"0.weight", "1.weight", "2.weight"};
  return name.find("time_mix_") != name.npos && HasAnyPart(name, kEndings);
}

GgufRole GgufRoleOf(std::string_view name, DimSpan shape) {
  constexpr std::string_view kConvolutions[] = {"patch_embd", "sam.neck.", "sam.net_"};
  constexpr int64_t kWidestKernel = 16;
  while (!shape.empty() && shape.front() == 1) shape.remove_prefix(1);
  // An adapter's factors are weights too, as in "attn_q.weight.lora_a". So is a name with no
  // suffix.
  const bool is_weight = name.find("weight") != name.npos || name.find('.') == name.npos;
  if (shape.size() < 2 || !is_weight || HasAnyPart(name, kElementwiseWeights))
    return GgufRole::kElementwise;
  const bool is_kernel = name.find("conv") != name.npos && shape.back() <= kWidestKernel;
  // A kernel with one row for each channel slides along the tokens, as in state-space models.
  if (is_kernel && shape.size() == 2) return GgufRole::kElementwise;
  if (is_kernel || shape.size() > 3 || HasAnyPart(name, kConvolutions) ||
      (shape.size() == 3 && shape.back() == 1))
    return GgufRole::kConvolution;
  return HasAnyPart(name, kSensitiveWeights) || IsRwkvFactor(name) ? GgufRole::kSensitive
                                                                   : GgufRole::kMatrix;
}

bool IsOnlyForActivations(Format encoding) {
  return IsBuiltInEncoding(encoding) && encoding->kind() == "q8_k";
}

bool Is16BitFloat(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }

Objection LlamaCppFails(std::string_view why) {
  return {Objection::Level::kUnloadable, Cat("llama.cpp ", why)};
}

constexpr char kNeedsF32[] = "needs norms, biases and other elementwise tensors in f32";

// Whether the input is a file of weights in a model's folder, which was opened without that folder.
bool IsFromModelFolder(const InputModel& model) {
  if (model.catalog().type != FileType::kSafetensors || model.catalog().sources.empty())
    return false;
  return std::ranges::any_of(FilesBehind(model.archive()), [](const std::filesystem::path& file) {
    if (!file.filename().string().starts_with("model")) return false;
    const absl::StatusOr<Config> config = Config::Read(file.parent_path() / kConfigFile);
    return config.ok() && !config->Text("model_type").empty();
  });
}

class LlamaCpp final : public Runtime {
 public:
  explicit LlamaCpp(const InputModel& model) : model_(model), is_model_(model.IsForLlamaCpp()) {
    has_matrix_ = std::any_of(model.catalog().entries.begin(), model.catalog().entries.end(),
                              [](auto& entry) { return entry.variants[0].layout->rank() > 1; });
  }

  std::optional<std::string> ObjectionToInput() const override {
    if (IsFromModelFolder(model_)) {
      return "the input has only the weights of the model in its folder, and llama.cpp also needs "
             "the config and the tokenizer; convert the folder, with --llama-cpp DIR";
    }
    if (model_.config().Text("model_type").empty()) return {};
    return "llama.cpp needs other names, another order of rows and a tokenizer than a model's "
           "folder has, and tfmt follows its convert_hf_to_gguf.py for those; get that with 'git "
           "clone https://github.com/ggml-org/llama.cpp', and name the folder (--llama-cpp DIR, or "
           "the variable TFMT_LLAMA_CPP)";
  }

  std::optional<std::string> ObjectionToEncoding(Format encoding) const override {
    if (!IsOnlyForActivations(encoding)) return {};
    return Cat("llama.cpp uses ", encoding.name(), " only for activations, and crashes on such ",
               "weights; use q8_0");
  }

  std::optional<Objection> ObjectionTo(const Candidate& tensor, DType dtype,
                                       Format format) const override {
    const Layout& stored = tensor.stored.layout;
    const bool encodes = format.is_encoded();
    const bool is_plain = !stored.is_encoded() && !tensor.stored.quantized;
    if (!encodes && is_plain && dtype == stored.dtype()) return {};
    if (!is_model_ && !tensor.name.starts_with("blk."))
      return ObjectionForLooseTensor(stored, dtype, format);
    if (encodes && IsOnlyForActivations(format))
      return LlamaCppFails(Cat("uses ", format.name(), " only for activations"));
    if (!IsReal(tensor.stored)) return LlamaCppFails("needs tables of integers as they are");
    if (dtype != DType::kF32 && !Is16BitFloat(dtype))
      return LlamaCppFails("computes only with f32, f16, bf16 and ggml's encodings");

    const bool is_f32 = !encodes && dtype == DType::kF32;
    switch (GgufRoleOf(tensor.name, stored.shape())) {
      case GgufRole::kMatrix:
        return {};
      case GgufRole::kSensitive:
        if (!encodes && (!is_plain || BitWidth(dtype) >= BitWidth(stored.dtype()))) return {};
        return Objection{Objection::Level::kHarmful,
                         "routers, position tables and other small matrices that steer the model "
                         "keep their precision, as in llama-quantize"};
      case GgufRole::kConvolution:
        if (encodes || dtype == DType::kBF16)
          return LlamaCppFails("needs the kernels of convolutions in f16 or f32");
        if (!is_plain || stored.dtype() == DType::kBF16) return {};
        return Objection{Objection::Level::kHarmful,
                         "some of llama.cpp's convolutions take only the dtype that they have"};
      case GgufRole::kElementwise:
        return is_f32 ? std::nullopt : std::optional(LlamaCppFails(kNeedsF32));
    }
    return {};
  }

  std::vector<Format> Fallbacks(Format encoding) const override {
    constexpr std::pair<std::string_view, std::string_view> kFallbacks[] = {
        {"q6_k", "q8_0"}, {"q5_k", "q5_1"}, {"q4_k", "q5_0"},  {"q3_k", "q4_0"},  {"q2_k", "q4_0"},
        {"q2_0", "q4_0"}, {"q1_0", "q4_0"}, {"nvfp4", "q4_0"}, {"tq2_0", "q4_0"}, {"iq", "iq4_nl"}};
    if (GgmlFormatOf(encoding) != encoding) return {};
    for (const auto& [start, fallback] : kFallbacks) {
      if (encoding->kind().starts_with(start)) return {*BuiltInEncoding(fallback)};
    }
    return {};
  }

  bool Mixes(Format own, Format /*asked*/) const override { return GgmlFormatOf(own).has_value(); }

  // A model that was cast while it was no GGUF file may have its layers' norms in 16 bits. A file
  // with no layers, such as a projector for images, is left as it is.
  absl::Status Arrange(std::vector<Decision>& decisions,
                       const AllowedLosses& allow) const override {
    const bool has_layers = std::any_of(decisions.begin(), decisions.end(), [](auto& decision) {
      return decision.name.starts_with("blk.") || decision.name.starts_with("enc.blk.");
    });
    if (!is_model_ || !has_layers || model_.archive().type() == FileType::kGguf ||
        allow.contains(Loss::kUnloadable))
      return absl::OkStatus();
    for (Decision& decision : decisions) {
      if (decision.is_left_out() || !Is16BitFloat(decision.layout().dtype()) ||
          decision.name.find('.') == std::string::npos ||
          GgufRoleOf(decision.name, decision.layout().shape()) != GgufRole::kElementwise)
        continue;
      TFMT_ASSIGN_OR_RETURN(Layout wide, Layout::Create(DType::kF32, decision.layout().shape()));
      decision.SetLayout(std::move(wide));
      decision.exception = {Exception::Cause::kRuntime, LlamaCppFails(kNeedsF32).why};
    }
    return absl::OkStatus();
  }

 private:
  // The other programs that read GGUF run on ggml too.
  std::optional<Objection> ObjectionForLooseTensor(const Layout& stored, DType dtype,
                                                   Format format) const {
    if (!has_matrix_ || stored.rank() > 1 || stored.dtype() != DType::kF32 ||
        !Is16BitFloat(dtype) || format.is_encoded() || stored.is_encoded())
      return {};
    return Objection{Objection::Level::kPoorDefault,
                     "ggml's runtimes want vectors in f32, and only a glob changes them"};
  }

  const InputModel& model_;
  bool is_model_;
  bool has_matrix_ = false;
};

}  // namespace

std::unique_ptr<Runtime> NewLlamaCppRuntime(const InputModel& model) {
  return std::make_unique<LlamaCpp>(model);
}

}  // namespace tfmt
