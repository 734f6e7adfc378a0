#include "convert/runtimes/transformers.h"

#include <algorithm>

#include "base/loss.h"
#include "convert/runtimes/experts.h"
#include "io/foreign/folder/output_layers.h"

namespace tfmt {
namespace {

// A layer in one of these encodings has no array called `weight`.
constexpr std::string_view kPackedKinds = "compressed_tensors mxfp4_planes gptq awq";

// The models whose own code reads `weight` of each linear layer, if only to initialize it.
constexpr std::string_view kReadAllWeights =
    "t5 mt5 umt5 longt5 udop pix2struct switch_transformers modernbert modernbert-decoder "
    "modernvbert falcon recurrent_gemma rwkv xlstm blt kosmos-2 dinov2 siglip siglip2 "
    "siglip_vision_model siglip2_vision_model phi4_multimodal_vision ibert";
// The models whose stored layers transformers splits into several modules.
constexpr std::string_view kSplitLayers =
    "nomic_bert gte jina_embeddings_v3 hrm_text molmo2 molmo3 param2moe sarvam_moe lara_mini "
    "minimax_m3_vl unlimited_ocr nemo_speechlm";
// A config names modules by the ends of their stored names. In these models transformers changes
// those ends, so a config can only say that all linear layers in a tower's blocks are quantized.
constexpr std::string_view kRenamedLayers =
    "axk2 bailing_hybrid cosmos3_edge dots3_note exaone hy_v4 hy_v4_vl inkling2 inkling2_loop "
    "inkling2_loop_text inkling2_text lfm3 lfm3_vl step3p7";
// In these models it even has plain linear layers that no stored name accounts for.
constexpr std::string_view kUnnamedLayers = "ergo inkling_mm_model mistral_large4 neomme";

// The models that read `weight` of some layers.
struct ReadWeights {
  std::string_view types;
  std::string_view layers;
  std::string_view kinds = kPackedKinds;
};
constexpr ReadWeights kReadWeights[] = {
    {"mamba falcon_mamba mamba2", "dt_proj out_proj"},
    {"gpt_bigcode", "c_proj"},
    {"nanochat neomme", "o_proj"},
    {"neomme", "down_proj"},
    {"wav2vec2", "projection"},
    // compressed-tensors has decoded its layers by the time that the model runs.
    {"mamba falcon_mamba jamba", "dt_proj x_proj", "gptq awq"},
    {"deberta", "in_proj", "gptq awq"},
    {"wavlm", "q_proj k_proj v_proj out_proj", "gptq awq"}};

// In an AWQ model of these types, the activation after `layer` is divided by a scale for each of
// that layer's outputs.
struct ScaledActivation {
  std::string_view types;
  std::string_view layer;
  std::string_view activation = "act";
};
constexpr ScaledActivation kScaledActivations[] = {
    {"starcoder2 gpt_bigcode", "c_fc"},
    {"gpt_neox falcon refinedwebmodel", "dense_h_to_4h"},
    {"bloom", "dense_h_to_4h", "gelu_impl"},
    {"mpt", "up_proj"},
    {"gptj", "fc_in"}};

// The experts of these models are fused, except in some encodings, where each is a module.
constexpr std::string_view kSplitsExperts = "llama4 llama4_text";

bool WantsLoneExperts(Format encoding) {
  return IsOfKind(encoding, "compressed_tensors mxfp4_planes nvfp4_planes nf4") ||
         (IsOfKind(encoding, "fp8_blocks") && FormatParam(encoding, "columns") == "-1");
}

Objection TransformersFails(std::string why) {
  return {Objection::Level::kUnloadable, std::move(why)};
}

bool ModelReadsWeight(const FolderModel& model, const Candidate& tensor, Format encoding) {
  const std::string_view module = ModuleNameOf(tensor.name);
  // PyTorch's own attention module reads it, and Zamba ties these layers to each other.
  if (module.find("shared_transf") != module.npos ||
      model.input().archive().Contains(Cat(module.substr(0, module.rfind('.')), ".in_proj_weight")))
    return true;
  // GPT-2 reads it too, and its shapes show it even where there is no config.
  if (model.has_conv1d() && LastWordOf(module) == "c_proj") return true;
  // If that is so for the whole model, the encoding was refused unless the user allowed it.
  if (IsOfKind(encoding, kPackedKinds) && !ListsWord(kReadAllWeights, model.type()) &&
      model.HasType(kReadAllWeights, tensor.name))
    return true;
  return std::ranges::any_of(kReadWeights, [&](const ReadWeights& row) {
    return IsOfKind(encoding, row.kinds) && ListsWord(row.layers, LastWordOf(module)) &&
           model.HasType(row.types, tensor.name);
  });
}

std::optional<Objection> ObjectionToExpert(const Candidate& tensor, Format encoding) {
  const Layout& stored = tensor.stored.layout;
  // vLLM and GPTQModel load such experts, so those that the input has stay.
  if (IsOfKind(encoding, "gptq awq") && !IsOfKind(stored.format(), "gptq awq")) {
    return TransformersFails(
        "transformers loads quantized experts only in compressed_tensors and fp8_blocks");
  }
  if (!IsOfKind(encoding, "compressed_tensors mxfp4_planes")) return std::nullopt;
  if (FormatParam(encoding, "zero_points") != "none" && IsOfKind(encoding, "compressed_tensors"))
    return TransformersFails("transformers loads only symmetric experts, with no zero points");
  // The rows of an expert's first matrix are the columns of its last.
  const int64_t group = *ParseInteger(FormatParam(encoding, "group_size", "32"));
  if (group < 1 || (stored.shape()[0] % group == 0 && stored.shape()[1] % group == 0))
    return std::nullopt;
  return TransformersFails(Cat("groups of ", group, " do not fit all matrices of the experts, ",
                               "which transformers needs in one format"));
}

std::optional<Objection> ObjectionToRole(const FolderModel& model, const Candidate& tensor,
                                         Format encoding) {
  switch (model.RoleOf(tensor)) {
    case Role::kLinear:
      return std::nullopt;
    case Role::kExpert:
      return ObjectionToExpert(tensor, encoding);
    case Role::kOutput:
      if (IsOfKind(encoding, "gptq awq") || model.input().IsTiedEmbedding(tensor.source))
        return TransformersFails("transformers needs the output layer plain");
      return Objection{Objection::Level::kHarmful, "most runtimes need the output layer plain"};
    case Role::kEmbedding:
      return TransformersFails("transformers loads only plain embeddings");
    case Role::kRouter:
      return TransformersFails("transformers loads only plain routers");
    case Role::kExpertStack:
      if (ListsWord(kSplitsExperts, model.type()) && WantsLoneExperts(encoding) &&
          SplitsInto(model, tensor, encoding))
        return std::nullopt;
      return TransformersFails("transformers loads only plain stacks of experts");
    case Role::kOther:
      break;
  }
  return TransformersFails("transformers quantizes only linear layers, named '*.weight'");
}

// transformers works out the size of FP8's blocks from the number of scales.
bool HasPartialBlock(Format fp8, DimSpan shape) {
  const auto is_partial = [&](const char* key, int64_t extent) {
    const int64_t size = *ParseInteger(FormatParam(fp8, key));
    return size > 0 && extent > size && extent % size != 0;
  };
  return is_partial("rows", shape[0]) || is_partial("columns", shape[1]);
}

// Adds the activation scales that transformers expects, as ones.
void AddActivationScalesForAwq(const FolderModel& model, std::vector<Decision>& decisions) {
  const auto row = std::ranges::find_if(
      kScaledActivations, [&](const auto& each) { return ListsWord(each.types, model.type()); });
  if (row == std::end(kScaledActivations)) return;
  std::set<std::string> names;
  for (const Decision& decision : decisions) {
    if (!decision.is_left_out()) names.insert(decision.name);
  }
  for (size_t i = 0, count = decisions.size(); i < count; ++i) {
    const Decision& layer = decisions[i];
    const std::string_view module = ModuleNameOf(layer.name);
    if (layer.is_left_out() || LastWordOf(module) != row->layer) continue;
    Decision scales = {.source = layer.source,
                       .name = Cat(module.substr(0, module.size() - row->layer.size()),
                                   row->activation, ".scales"),
                       .rule = "transformers needs this array for AWQ"};
    if (names.contains(scales.name)) continue;
    const int64_t outputs = layer.layout().shape()[0];
    scales.SetLayout(*Layout::Create(model.input().float_dtype(), {outputs}));
    scales.load = [outputs]() -> absl::StatusOr<Tensor> {
      TFMT_ASSIGN_OR_RETURN(Tensor ones, Tensor::Empty(*Layout::Create(DType::kF32, {outputs})));
      std::fill_n(reinterpret_cast<float*>(ones.storage().data), outputs, 1.0f);
      return ones;
    };
    decisions.push_back(std::move(scales));
  }
}

// Refuses a tower whose linear layers differ in format, if a config cannot tell them apart.
absl::Status CheckRenamedLayers(const FolderModel& model, const std::vector<Decision>& decisions,
                                const AllowedLosses& allow) {
  if (!ListsWord(kRenamedLayers, model.type())) return absl::OkStatus();
  const Decision* first_in_text = nullptr;
  const Decision* first_in_side = nullptr;
  for (const Decision& layer : decisions) {
    if (layer.is_left_out() || BlockListOf(layer.name).empty() ||
        RoleOf(layer.name, layer.layout().shape()) != Role::kLinear)
      continue;
    const Decision*& first = model.IsInSideTower(layer.name) ? first_in_side : first_in_text;
    if (first == nullptr) first = &layer;
    if (first->layout().format() == layer.layout().format()) continue;
    return CheckAllowed(allow, Loss::kUnloadable, "transformers renames the layers of the model ",
                        "type ", Quoted(model.type()), ", so a config cannot give ",
                        Quoted(first->name), " and ", Quoted(layer.name),
                        " different formats; use one bare rule whose groups fit all layers");
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<std::string> TransformersObjectionToEncoding(const FolderModel& model,
                                                           Format encoding) {
  if (!IsOfKind(encoding, kPackedKinds) && !IsOfKind(encoding, "fp8_blocks")) return std::nullopt;
  const std::string kind = encoding->kind();
  if (model.has_conv1d() && kind != "gptq") {
    return Cat("this model has Conv1D layers, as GPT-2 does, which transformers cannot load in ",
               kind, "; use gptq or mlx");
  }
  const bool has_fp8_method = kind == "fp8_blocks" && FormatParam(encoding, "columns") != "-1";
  if ((kind != "fp8_blocks" && ListsWord(kReadAllWeights, model.type())) ||
      (!has_fp8_method && ListsWord(kSplitLayers, model.type()))) {
    return Cat("transformers cannot load a model of the type ", Quoted(model.type()), " in ",
               encoding.name(), "; use fp8_blocks");
  }
  if (!has_fp8_method && !IsOfKind(encoding, "gptq awq") &&
      ListsWord(kUnnamedLayers, model.type())) {
    return Cat("a config for ", kind, " cannot tell transformers which layers of the model type ",
               Quoted(model.type()), " stay plain");
  }
  const Config& config = model.input().config();
  const bool takes_no_text = config.Integer("num_mel_bins") || !config.Json("conv_dim").empty() ||
                             (config.Integer("num_channels") && !config.Integer("vocab_size"));
  if (kind == "gptq" && takes_no_text)
    return "transformers loads gptq only for models of text; use compressed_tensors";
  const char* sizes = kind == "gptq" ? "-1 16 32 64 128 256 512 1024" : "-1 16 32 64 128 256";
  if (IsOfKind(encoding, "gptq awq") && !ListsWord(sizes, FormatParam(encoding, "group_size")))
    return Cat("no kernel runs ", encoding.name(), "; give it one of the group sizes ", sizes);
  return std::nullopt;
}

std::optional<Objection> TransformersObjectionTo(const FolderModel& model, const Candidate& tensor,
                                                 Format encoding) {
  const Layout& stored = tensor.stored.layout;
  // Whoever quantized the input had a runtime for its layers.
  if (IsOfKind(stored.format(), encoding->kind()) && model.RoleOf(tensor) != Role::kEmbedding &&
      (model.RoleOf(tensor) != Role::kExpert || stored.format() == encoding))
    return std::nullopt;
  if (auto objection = ObjectionToRole(model, tensor, encoding)) return objection;
  if (ModelReadsWeight(model, tensor, encoding))
    return TransformersFails("the model's own code in transformers needs such layers plain");
  if (IsOfKind(encoding, "fp8_blocks") && HasPartialBlock(encoding, stored.shape()))
    return TransformersFails(
        "transformers misreads FP8 whose last block is not full, "
        "which fp8_blocks(rows=1,columns=-1) avoids");
  if (IsOfKind(encoding, "gptq") && ParseInteger(LastWordOf(ModuleNameOf(tensor.name))) &&
      model.has_text_blocks())
    return TransformersFails("GPTQ's loader overlooks a layer whose name is a number");
  const bool is_side = model.IsInSideTower(tensor.name);
  const bool is_outside = BlockListOf(ModuleNameOf(tensor.name)).empty() && model.has_text_blocks();
  if (IsOfKind(encoding, "gptq") && !model.type().empty() && (is_side || is_outside))
    return Objection{Objection::Level::kHarmful, "GPTQ's loaders look only at the blocks for text"};
  if (!is_side || stored.is_encoded()) return std::nullopt;
  return Objection{
      IsOfKind(encoding, "awq") ? Objection::Level::kHarmful : Objection::Level::kPoorDefault,
      "many runtimes need the layers for images and sound plain"};
}

absl::Status ArrangeForTransformers(const FolderModel& model, std::vector<Decision>& decisions) {
  const auto has_format = [&](auto is_meant) {
    return std::ranges::any_of(
        decisions, [&](auto& d) { return !d.is_left_out() && is_meant(d.layout().format()); });
  };
  if (has_format([](Format format) { return IsOfKind(format, "awq"); }))
    AddActivationScalesForAwq(model, decisions);
  if (!ListsWord(kSplitsExperts, model.type())) return absl::OkStatus();
  return has_format(WantsLoneExperts) ? SplitFusedExperts(model, decisions)
                                      : FuseExperts(model, decisions);
}

absl::Status CheckMixForTransformers(const FolderModel& model,
                                     const std::vector<Decision>& decisions,
                                     const AllowedLosses& allow) {
  TFMT_RETURN_IF_ERROR(CheckRenamedLayers(model, decisions, allow));
  const Decision* first_expert = nullptr;
  const Decision* other_expert = nullptr;
  std::set<std::string> old_gptq;
  std::set<std::string> new_gptq;
  const auto note_gptq = [](Format format, std::set<std::string>& settings) {
    if (!IsOfKind(format, "gptq")) return;
    settings.insert(
        Cat(FormatParam(format, "bits"), " bits in groups of ", FormatParam(format, "group_size")));
  };
  bool has_packed = false;
  for (const Decision& decision : decisions) {
    if (decision.is_left_out()) continue;
    const Format format = decision.layout().format();
    note_gptq(model.StoredLayout(decision.source).format(), old_gptq);
    note_gptq(format, new_gptq);
    has_packed = has_packed || IsOfKind(format, "compressed_tensors mxfp4_planes");
    if (RoleOf(decision.name, decision.layout().shape()) != Role::kExpert) continue;
    if (first_expert == nullptr) first_expert = &decision;
    if (format != first_expert->layout().format()) other_expert = &decision;
  }
  if (new_gptq.size() > 1 && old_gptq.size() < 2) {
    TFMT_RETURN_IF_ERROR(CheckAllowed(
        allow, Loss::kUnloadable, "transformers reads one config for all GPTQ layers, so only ",
        "GPTQModel and vLLM would load both ", *new_gptq.begin(), " and ", *new_gptq.rbegin(),
        "; give all layers one format, or use compressed_tensors"));
  }
  if (!has_packed || other_expert == nullptr || ListsWord(kSplitsExperts, model.type()))
    return absl::OkStatus();
  return CheckAllowed(allow, Loss::kUnloadable,
                      "transformers needs all experts in one format, but ",
                      Quoted(first_expert->name), " and ", Quoted(other_expert->name),
                      " would differ; give them one rule, as in --format '*.experts.*=...'");
}

}  // namespace tfmt
