#include "convert/runtimes/zero_biases.h"

#include <algorithm>

#include "base/status.h"
#include "convert/output.h"
#include "io/foreign/folder/folder.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

constexpr std::string_view kBiasSuffix = ".bias";

// Whether the model's layer has a bias. The config may say so. If it does not, the models whose
// norms have biases, as GPT-2's do, have them everywhere, and the others nowhere.
bool LayerHasBias(const FolderModel& model, std::string_view module, bool norms_have_biases) {
  const std::string_view word = LastWordOf(module);
  const bool is_qkv = ListsWord("q_proj k_proj v_proj qkv_proj c_attn query_key_value", word);
  const bool is_attention =
      module.find("attn") != module.npos || module.find("attention") != module.npos;
  const std::string& type = model.type();
  if (word == "dt_proj") return true;
  const bool only_qkv =
      type == "qwen" || type.starts_with("qwen2") || type.starts_with("glm") || type == "stablelm";
  if (only_qkv && !is_qkv) return false;
  std::string_view keys = "mlp_bias use_bias bias";
  if (is_attention) keys = "attention_out_bias attention_bias use_bias bias";
  if (is_qkv) keys = "qkv_bias use_qkv_bias attention_bias use_bias bias";
  for (const std::string_view key : SplitText(keys, ' ')) {
    if (const std::optional<bool> has = model.text_config().Flag(std::string(key))) return *has;
  }
  return only_qkv || norms_have_biases || model.IsInSideTower(module);
}

absl::StatusOr<bool> IsAllZeros(const Archive& archive, std::string_view name) {
  TFMT_ASSIGN_OR_RETURN(const Tensor stored, ValuesOrBytes(archive, std::string(name)));
  TFMT_ASSIGN_OR_RETURN(const Tensor wide, To(stored, Format(), DType::kF32));
  const auto* first = static_cast<const float*>(static_cast<const void*>(wide.data()));
  return std::all_of(first, first + wide.layout().element_count(), [](float x) { return x == 0; });
}

}  // namespace

absl::Status LeaveOutZeroBiases(const FolderModel& model, std::vector<Decision>& decisions) {
  if (model.type().empty() || !model.HasEncoding("gptq awq")) return absl::OkStatus();
  const Archive& archive = model.input().archive();
  // Only a norm has a bias beside a weight of one axis.
  const auto weight_of = [&](std::string_view name) -> const Layout* {
    if (!name.ends_with(kBiasSuffix)) return nullptr;
    const std::string weight = Cat(name.substr(0, name.rfind('.')), kWeightSuffix);
    return archive.Contains(weight) ? &model.StoredLayout(weight) : nullptr;
  };
  const bool norms_have_biases = std::ranges::any_of(archive.names(), [&](const std::string& name) {
    const Layout* weight = weight_of(name);
    return weight != nullptr && weight->rank() == 1 && !model.IsInSideTower(name);
  });
  for (Decision& decision : decisions) {
    const std::string_view name = decision.source;
    const Layout* weight = decision.is_left_out() ? nullptr : weight_of(name);
    if (weight == nullptr || !IsOfKind(weight->format(), "gptq awq") ||
        LayerHasBias(model, name.substr(0, name.rfind('.')), norms_have_biases))
      continue;
    TFMT_ASSIGN_OR_RETURN(const bool is_zero, IsAllZeros(archive, name));
    if (is_zero) decision.LeaveOut("mlx-lm refuses a bias of zeros that the model does not have");
  }
  return absl::OkStatus();
}

}  // namespace tfmt
