#include "convert/mixes/weight_names.h"

#include <algorithm>

#include "base/text.h"
#include "io/foreign/folder/roles.h"

namespace tfmt {
namespace {

// A kind of weight, and the endings of its modules' names in transformers. The first match wins.
// These are only weights whose columns llama.cpp's converter leaves in their order.
struct KnownKind {
  std::string_view kind;
  std::string_view endings;
};

constexpr KnownKind kKindsInLayers[] = {
    {"attn_q", "q_proj self.query"},
    {"attn_k", "k_proj self.key"},
    {"attn_v", "v_proj self.value"},
    {"attn_qkv", "qkv_proj query_key_value c_attn Wqkv W_pack"},
    {"attn_output",
     "o_proj attn.c_proj attn.out_proj self_attn.out_proj self_attn.dense attention.dense "
     "self_attention.dense attention.output.dense"},
    {"attn_q_a", "q_a_proj"},
    {"attn_q_b", "q_b_proj"},
    {"attn_kv_a_mqa", "kv_a_proj_with_mqa"},
    {"attn_kv_b", "kv_b_proj"},
    {"ffn_gate", "gate_proj w1"},
    {"ffn_up", "up_proj w3 gate_up_proj c_fc fc1 fc_in dense_h_to_4h intermediate.dense"},
    {"ffn_down", "down_proj w2 mlp.c_proj fc2 fc_out dense_4h_to_h output.dense"},
    {"ssm_in", "mixer.in_proj mamba.in_proj"},
    {"ssm_x", "x_proj"},
    {"ssm_dt", "dt_proj"},
    {"ssm_out", "mixer.out_proj mamba.out_proj"}};

constexpr KnownKind kKindsOutsideLayers[] = {
    {"token_embd", "embed_tokens wte embed_in word_embeddings tok_embeddings backbone.embeddings"},
    {"output", "lm_head embed_out"}};

std::string_view KindOfModule(std::string_view module, absl::Span<const KnownKind> kinds) {
  const std::string dotted = Cat(".", module);
  for (const auto& [kind, endings] : kinds) {
    for (const std::string_view ending : SplitText(endings, ' ')) {
      if (dotted.ends_with(Cat(".", ending))) return kind;
    }
  }
  return {};
}

// The number that follows the list of blocks in a module's name.
std::optional<int64_t> BlockNumberOf(std::string_view module) {
  const std::string_view list = BlockListOf(module);
  if (list.empty()) return std::nullopt;
  const std::string_view rest = module.substr(list.size() + 1);
  return ParseInteger(rest.substr(0, rest.find('.')));
}

}  // namespace

WeightName WeightName::Of(std::string_view name) {
  const std::string_view module = ModuleNameOf(name);
  const auto mentions = [&](std::string_view part) { return module.find(part) != module.npos; };
  const std::optional<int64_t> layer = BlockNumberOf(module);
  const std::string_view kind =
      layer ? KindOfModule(module, kKindsInLayers) : KindOfModule(module, kKindsOutsideLayers);
  // These number their layers apart from the language model's.
  const bool is_aside =
      IsInSideTower(name) || mentions("mtp.") || mentions("cross") || mentions("encoder_attn");
  if (kind.empty() || is_aside || module == name) return {std::string(name)};
  if (!layer) return {Cat(kind, ".weight")};
  const std::optional<ExpertName> expert = ParseExpertName(module);
  std::string_view suffix;
  if (expert || mentions(".experts.") || mentions(".switch_mlp.")) suffix = "_exps";
  if (mentions(".shared_expert")) suffix = "_shexp";
  return {Cat("blk.", *layer, ".", kind, suffix, ".weight"),
          expert ? std::optional(expert->number) : std::nullopt};
}

std::optional<int64_t> WeightName::layer() const { return BlockNumberOf(text); }

std::string_view WeightName::kind() const { return LastWordOf(ModuleNameOf(text)); }

}  // namespace tfmt
