#include "convert/runtimes/folder_model.h"

#include <algorithm>

#include "base/text.h"
#include "io/archive/internals.h"

namespace tfmt {

bool ListsWord(std::string_view list, std::string_view word) {
  return !word.empty() && std::ranges::count(SplitText(list, ' '), word) > 0;
}

FolderModel::FolderModel(const InputModel& input)
    : input_(input), type_(input.config().Text("model_type")), text_config_(input.config()) {
  const Config text = input.config().Object("text_config");
  for (const auto& [key, json] : text.members()) text_config_.Set(key, json);
  text_type_ = text_config_.Text("model_type");
  vision_type_ = input.config().Object("vision_config").Text("model_type");
  has_conv1d_ = ListsWord("gpt2 gpt-sw3 openai-gpt imagegpt decision_transformer", type_);
  for (const std::string& name : input.archive().names()) {
    const Layout& layout = StoredLayout(name);
    if (layout.is_encoded()) kinds_.insert(layout.format()->kind());
    has_text_blocks_ =
        has_text_blocks_ || (!BlockListOf(name).empty() && !tfmt::IsInSideTower(name));
    if (ParseExpertName(name) && !name.starts_with("mtp.")) {
      const std::string_view rest = std::string_view(name).substr(BlockListOf(name).size() + 1);
      const int64_t block = ParseInteger(rest.substr(0, rest.find('.'))).value_or(0);
      first_block_with_experts_ = std::min(first_block_with_experts_.value_or(block), block);
    }
    // These two layers have more outputs than inputs, so their shapes show the order of the axes.
    const std::string_view word = LastWordOf(ModuleNameOf(name));
    if (layout.rank() != 2 || (word != "c_attn" && word != "c_fc")) continue;
    const bool inputs_first = layout.shape()[0] < layout.shape()[1];
    (layout.is_encoded() ? encoded_has_inputs_first_ : plain_has_inputs_first_) = inputs_first;
    has_conv1d_ = has_conv1d_ || (word == "c_attn" && layout.shape()[1] == 3 * layout.shape()[0]);
  }
}

const Layout& FolderModel::StoredLayout(std::string_view source) const {
  return *ArchiveInternals::EntryOf(input_.archive(), source).variants[0].layout;
}

bool FolderModel::HasEncoding(std::string_view kinds) const {
  return std::ranges::any_of(kinds_, [&](const auto& kind) { return ListsWord(kinds, kind); });
}

bool FolderModel::HasType(std::string_view types, std::string_view name) const {
  return ListsWord(types, type_) ||
         ListsWord(types, IsInSideTower(name) ? vision_type_ : text_type_);
}

Role FolderModel::RoleOf(const Candidate& tensor) const {
  const DimSpan shape = tensor.stored.layout.shape();
  const Role role = tfmt::RoleOf(tensor.name, shape);
  const bool gives_tokens = role == Role::kLinear && has_text_blocks_ &&
                            BlockListOf(ModuleNameOf(tensor.name)).empty() &&
                            text_config_.Integer("vocab_size") == shape[0];
  return gives_tokens ? Role::kOutput : role;
}

bool FolderModel::IsInSideTower(std::string_view name) const {
  return has_text_blocks_ && tfmt::IsInSideTower(name);
}

std::string FolderModel::first_block_with_experts() const {
  return first_block_with_experts_ ? Cat(*first_block_with_experts_) : "";
}

bool FolderModel::IsConv1D(std::string_view source) const {
  return has_conv1d_ && ListsWord("c_attn q_attn c_fc c_proj", LastWordOf(ModuleNameOf(source))) &&
         StoredLayout(source).rank() == 2;
}

bool FolderModel::HasInputsFirst(std::string_view source) const {
  return IsConv1D(source) &&
         (StoredLayout(source).is_encoded() ? encoded_has_inputs_first_ : plain_has_inputs_first_);
}

}  // namespace tfmt
