// What the runtimes of a model's folder need to know about the model.

#ifndef TFMT_CONVERT_RUNTIMES_FOLDER_MODEL_H_
#define TFMT_CONVERT_RUNTIMES_FOLDER_MODEL_H_

#include <set>
#include <string>
#include <string_view>

#include "convert/runtimes/runtime.h"
#include "io/foreign/folder/roles.h"

namespace tfmt {

// Whether `list`, whose words are separated by spaces, has `word`.
bool ListsWord(std::string_view list, std::string_view word);

inline bool IsOfKind(Format format, std::string_view kinds) {
  return format.is_encoded() && ListsWord(kinds, format->kind());
}

class FolderModel {
 public:
  // `input` must outlive this object.
  explicit FolderModel(const InputModel& input);

  const InputModel& input() const { return input_; }
  const Layout& StoredLayout(std::string_view source) const;
  // Whether any tensor of the input has one of these kinds of encoding.
  bool HasEncoding(std::string_view kinds) const;

  // The config's model_type, in lower case.
  const std::string& type() const { return type_; }
  // The config, with the members of its text_config in place of its own.
  const Config& text_config() const { return text_config_; }
  // Whether the model, or the tower that has this tensor, has one of these model types.
  bool HasType(std::string_view types, std::string_view name) const;

  // As RoleOf, but it also knows an output layer by the size of the vocabulary.
  Role RoleOf(const Candidate& tensor) const;
  // Whether the tensor is for images or sound, in a model that also has blocks for text.
  bool IsInSideTower(std::string_view name) const;
  bool has_text_blocks() const { return has_text_blocks_; }
  // The lowest number of a block that has a tensor for each expert, or "".
  std::string first_block_with_experts() const;

  // GPT-2's layers are of the class Conv1D, whose plain weights are (inputs, outputs). Loaders that
  // quantize them make them linear layers, which are (outputs, inputs).
  bool has_conv1d() const { return has_conv1d_; }
  bool IsConv1D(std::string_view source) const;
  // Whether the input has this tensor as (inputs, outputs).
  bool HasInputsFirst(std::string_view source) const;

 private:
  const InputModel& input_;
  std::string type_;
  std::string text_type_;
  std::string vision_type_;
  Config text_config_;
  std::set<std::string> kinds_;
  std::optional<int64_t> first_block_with_experts_;
  bool has_text_blocks_ = false;
  bool has_conv1d_ = false;
  bool plain_has_inputs_first_ = true;
  bool encoded_has_inputs_first_ = false;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_RUNTIMES_FOLDER_MODEL_H_
