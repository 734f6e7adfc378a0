#include "convert/runtimes/mlx_lm.h"

#include <algorithm>

#include "base/loss.h"
#include "convert/runtimes/experts.h"
#include "convert/runtimes/zero_biases.h"
#include "io/foreign/folder/folder.h"

namespace tfmt {
namespace {

// The models for which mlx-lm stacks only plain experts. It wants the layer experts.N.OLD of all
// experts in one tensor STACK.NEW, where `old_layers` and `new_layers` pair OLD with NEW.
struct ExpertStacking {
  std::string_view types;
  std::string_view stack;
  std::string_view old_layers = "";
  std::string_view new_layers = "";
};
constexpr ExpertStacking kExpertStackings[] = {
    {"qwen3_moe qwen3_next qwen3_5_moe ernie4_5_moe mellum granitemoe granitemoehybrid",
     "switch_mlp"},
    {"minimax minimax_m2 lfm2_moe", "switch_mlp", "w1 w2 w3", "gate_proj down_proj up_proj"},
    {"nemotron_h", "switch_mlp", "up_proj down_proj", "fc1 fc2"},
    {"klear llama4", "experts"}};

// mlx-lm adapts this model's norms only if it finds experts to stack, so it must find some.
constexpr std::string_view kNeedsLoneExperts = "qwen3_next";
// It renames this model's other layers as it does the experts.
constexpr std::string_view kRenamesAllLayers = "lfm2_moe";
// It multiplies this model's weights by factors from the config, even if they are codes.
constexpr std::string_view kRescalesWeights = "falcon_h1";
// These models multiply by `weight` of a tied embedding.
constexpr std::string_view kReadTiedEmbedding = "minicpm seed_oss llama4_text";

const ExpertStacking* ExpertStackingOf(const FolderModel& model) {
  const auto found = std::ranges::find_if(
      kExpertStackings, [&](const auto& row) { return ListsWord(row.types, model.type()); });
  return found == std::end(kExpertStackings) ? nullptr : found;
}

// The word of `to` that has the place of `word` in `from`, or else `word`.
std::string_view PairedWord(std::string_view word, std::string_view from, std::string_view to) {
  const std::vector<std::string_view> words = SplitText(from, ' ');
  const auto found = std::ranges::find(words, word);
  return found == words.end() ? word : SplitText(to, ' ')[found - words.begin()];
}

void RenameLastWords(std::vector<Decision>& decisions, std::string_view from, std::string_view to) {
  for (Decision& decision : decisions) {
    const std::string_view module = ModuleNameOf(decision.name);
    const std::string_view word = LastWordOf(module);
    if (!ListsWord(from, word) || module == decision.name) continue;
    decision.name = Cat(module.substr(0, module.size() - word.size()), PairedWord(word, from, to),
                        kWeightSuffix);
  }
}

bool StaysUnstacked(const FolderModel& model, std::string_view name) {
  return ListsWord(kNeedsLoneExperts, model.type()) &&
         name.starts_with(Cat(BlockListOf(name), ".", model.first_block_with_experts(), "."));
}

absl::Status ArrangeExpertsForMlx(const FolderModel& model, std::vector<Decision>& decisions,
                                  const AllowedLosses& allow) {
  const bool has_quantized = std::ranges::any_of(decisions, [](const Decision& decision) {
    if (decision.is_left_out() || !decision.layout().is_encoded()) return false;
    const Role role = RoleOf(decision.name, decision.layout().shape());
    return role == Role::kExpert || role == Role::kExpertStack;
  });
  if (!has_quantized) return absl::OkStatus();
  TFMT_RETURN_IF_ERROR(SplitFusedExperts(model, decisions));
  const ExpertStacking* stacking = ExpertStackingOf(model);
  for (const auto& [key, experts] : LoneExpertsOf(decisions)) {
    const Decision& first = *experts.begin()->second;
    const auto other = std::ranges::find_if(experts, [&](const auto& expert) {
      return expert.second->layout().format() != first.layout().format();
    });
    if (other != experts.end()) {
      TFMT_RETURN_IF_ERROR(CheckAllowed(allow, Loss::kUnloadable,
                                        "mlx-lm needs a layer's experts in one format, but ",
                                        Quoted(first.name), " and ", Quoted(other->second->name),
                                        " would differ; give them one rule"));
    } else if (stacking != nullptr && !StaysUnstacked(model, first.name)) {
      const auto layer = PairedWord(key.second, stacking->old_layers, stacking->new_layers);
      TFMT_RETURN_IF_ERROR(StackExperts(
          model, experts, Cat(key.first, ".", stacking->stack, ".", layer, kWeightSuffix)));
    }
  }
  return absl::OkStatus();
}

void RemoveNamePrefix(std::string& name, std::string_view prefix) {
  if (name.starts_with(prefix)) name.erase(0, prefix.size());
}

}  // namespace

std::optional<std::string> MlxObjectionToModel(const FolderModel& model) {
  if (!ListsWord(kRescalesWeights, model.type()) || model.HasEncoding("mlx")) return std::nullopt;
  return Cat("mlx-lm rescales the weights of a model of the type ", Quoted(model.type()),
             " as it loads them, so it must quantize them itself; use mlx_lm.convert");
}

std::optional<Objection> MlxObjectionTo(const FolderModel& model, const Candidate& tensor,
                                        Format encoding) {
  using Level = Objection::Level;
  const Layout& stored = tensor.stored.layout;
  if (IsOfKind(stored.format(), encoding->kind())) return std::nullopt;
  const Role role = model.RoleOf(tensor);
  const std::string_view module = ModuleNameOf(tensor.name);
  const std::string_view word = LastWordOf(module);
  const Config& config = model.text_config();
  if (role == Role::kOther)
    return Objection{Level::kUnloadable, "mlx-lm quantizes only linear layers and embeddings"};
  const bool is_fused =
      (ListsWord("input_linear output_linear", word) &&
       (role == Role::kExpertStack || config.Integer("num_local_experts") == 0)) ||
      (role == Role::kExpertStack &&
       (module == tensor.name ||
        model.input().archive().Contains(
            Cat(module.substr(0, module.rfind('.')), ".gate_up_proj.weight"))));
  if (is_fused && !(ExpertStackingOf(model) != nullptr && SplitsInto(model, tensor, encoding)))
    return Objection{Level::kUnloadable, "mlx-lm splits only plain fused layers"};
  if (role == Role::kRouter) {
    // DeepSeek and its followers have a class of their own for the router.
    if (config.Integer("n_routed_experts") || config.Integer("n_group"))
      return Objection{Level::kUnloadable, "mlx-lm loads only plain routers for this model"};
    return Objection{Level::kHarmful, "a quantized router picks other experts"};
  }
  if (role == Role::kExpert && StaysUnstacked(model, tensor.name)) {
    return Objection{Level::kUnloadable,
                     "mlx-lm adapts this model only if the first block's experts are plain"};
  }
  if (model.input().IsTiedEmbedding(tensor.source) &&
      (role == Role::kOutput || ListsWord(kReadTiedEmbedding, model.type())))
    return Objection{Level::kUnloadable, "mlx-lm needs this tied matrix plain"};
  if (word == "kv_b_proj" && model.type() != "deepseek_v2" && model.type() != "minicpm3")
    return Objection{Level::kHarmful, "mlx-lm splits kv_b_proj, and would quantize it once more"};
  if (model.IsInSideTower(tensor.name) && !stored.is_encoded()) {
    return Objection{Level::kPoorDefault,
                     "many runtimes need the layers for images and sound plain"};
  }
  return std::nullopt;
}

absl::Status ArrangeForMlx(const FolderModel& model, std::vector<Decision>& decisions,
                           const AllowedLosses& allow) {
  TFMT_RETURN_IF_ERROR(LeaveOutZeroBiases(model, decisions));
  TFMT_RETURN_IF_ERROR(ArrangeExpertsForMlx(model, decisions, allow));
  if (ListsWord(kRenamesAllLayers, model.type())) {
    const ExpertStacking& names = *ExpertStackingOf(model);
    RenameLastWords(decisions, names.old_layers, names.new_layers);
  }
  if (!model.has_conv1d()) return absl::OkStatus();
  // mlx-lm transposes GPT-2's layers, unless their names already have the prefix that it adds.
  for (Decision& decision : decisions) {
    if (decision.is_left_out()) continue;
    RemoveNamePrefix(decision.name, "transformer.");
    if (!model.IsConv1D(decision.source)) continue;
    RemoveNamePrefix(decision.name, "model.");
    if (decision.layout().is_encoded()) decision.name.insert(0, "model.");
  }
  return absl::OkStatus();
}

absl::Status ArrangeFromMlx(const FolderModel& model, std::vector<Decision>& decisions) {
  if (model.has_conv1d()) {
    for (Decision& decision : decisions) RemoveNamePrefix(decision.name, "model.");
  }
  const ExpertStacking* stacking = ExpertStackingOf(model);
  // Without lone experts, mlx-lm has adapted the norms, and the folder is of use only to it.
  if (stacking == nullptr ||
      (ListsWord(kNeedsLoneExperts, model.type()) && model.first_block_with_experts().empty()))
    return absl::OkStatus();
  if (ListsWord(kRenamesAllLayers, model.type()))
    RenameLastWords(decisions, stacking->new_layers, stacking->old_layers);
  std::vector<Decision> arranged;
  for (Decision& decision : decisions) {
    const std::string_view module = ModuleNameOf(decision.name);
    const std::string_view word = LastWordOf(module);
    const std::string end = Cat(".", stacking->stack, ".", word);
    if (decision.is_left_out() || decision.layout().rank() != 3 || !module.ends_with(end)) {
      arranged.push_back(std::move(decision));
      continue;
    }
    TFMT_RETURN_IF_ERROR(
        UnstackExperts(model, decision, module.substr(0, module.size() - end.size()),
                       PairedWord(word, stacking->new_layers, stacking->old_layers), arranged));
  }
  decisions = std::move(arranged);
  return FuseExperts(model, decisions);
}

}  // namespace tfmt
