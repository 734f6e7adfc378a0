// What a GGUF file can hold, but ggml's reader or llama.cpp refuses. Other programs read such
// files, so tfmt copies them. It refuses only to make one out of an input that was not like that.

#include "base/loss.h"
#include "io/foreign/gguf/gguf.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

constexpr size_t kMaxGgmlRank = 4;
constexpr size_t kMaxGgmlNameBytes = 63;

template <typename T>
bool HasItems(const MetadataValue* value) {
  return value != nullptr && std::holds_alternative<std::vector<T>>(value->items);
}

std::string ArchitectureOf(const TypedMetadata& metadata) {
  const MetadataValue* value = FindValue(metadata, kArchitectureKey);
  return value == nullptr ? "" : value->ToString(1);
}

// llama.cpp takes each setting in one type, and the numbers among them in 32 bits.
bool LosesItsType(const MetadataValue& value, const MetadataValue* old) {
  const bool is_text_or_wide = HasItems<std::string>(&value) || HasItems<int64_t>(&value) ||
                               HasItems<uint64_t>(&value) || HasItems<double>(&value);
  return old != nullptr && old->items.index() != value.items.index() && is_text_or_wide &&
         !HasItems<std::string>(old);
}

absl::Status CheckGgmlKeys(const TypedMetadata& metadata, const TypedMetadata& input) {
  const std::string settings = ArchitectureOf(metadata) + ".";
  const bool is_model = IsLlamaCppModel(metadata);
  for (const auto& [key, value] : metadata.pairs) {
    if (HasItems<MetadataValue>(&value) && !HasItems<MetadataValue>(FindValue(input, key))) {
      return Refusal(Loss::kUnloadable,
                     Cat("the metadata key ", Quoted(key), " has nested arrays, which llama.cpp ",
                         "refuses; store it as one flat array, or as text"));
    }
    if (!is_model || (!key.starts_with(settings) && !key.starts_with("tokenizer."))) continue;
    const MetadataValue* old = FindValue(input, key);
    if (LosesItsType(value, old)) {
      return Refusal(
          Loss::kUnloadable,
          Cat("the metadata key ", Quoted(key), " would change from ", old->TypeName(), " to ",
              value.TypeName(), ", which llama.cpp refuses; keep its type ", "(--set KEY=VALUE)"));
    }
    if (key == settings + "block_count" && old == nullptr && HasItems<std::string>(&value)) {
      return Refusal(Loss::kUnloadable,
                     Cat("the model's settings, such as ", Quoted(key), ", are text, and ",
                         "llama.cpp needs numbers; start from a GGUF or .tfmt file, which keeps ",
                         "their types"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckGgmlName(const std::string& name) {
  if (name.size() <= kMaxGgmlNameBytes) return absl::OkStatus();
  return Refusal(Loss::kUnloadable, Cat("the name ", Quoted(name), " has ", name.size(),
                                        " bytes, and llama.cpp allows ", kMaxGgmlNameBytes,
                                        "; shorten it (--rename)"));
}

absl::Status CheckGgmlRank(const Export& tensor) {
  const size_t rank = tensor.unknown ? tensor.unknown->shape.size() : tensor.layout.shape().size();
  if (rank <= kMaxGgmlRank) return absl::OkStatus();
  return Refusal(Loss::kUnloadable,
                 Cat("tensor ", Quoted(tensor.name), " has ", rank, " axes, and llama.cpp allows ",
                     kMaxGgmlRank, "; write a .tfmt file, or leave it out (--exclude ",
                     Quoted(tensor.name), ")"));
}

}  // namespace

bool IsLlamaCppModel(const TypedMetadata& metadata) {
  const std::string architecture = ArchitectureOf(metadata);
  // Projectors, adapters and control vectors go with a model, and count no blocks of their own.
  return architecture == "llama" || architecture == "clip" || architecture == "controlvector" ||
         FindValue(metadata, "adapter.type") != nullptr ||
         FindValue(metadata, architecture + ".block_count") != nullptr;
}

absl::Status CheckGgmlReads(const ExportTarget& target, const TypedMetadata& metadata,
                            const std::vector<Export>& tensors) {
  if (target.allow.contains(Loss::kUnloadable)) return absl::OkStatus();
  const TypedMetadata& input = target.input_metadata;
  TFMT_RETURN_IF_ERROR(CheckGgmlKeys(metadata, input));
  // Loose tensors name no runtime, so they are held to ggml's limits, as a model for llama.cpp is.
  const bool is_loose = !target.is_typed && ArchitectureOf(metadata).empty();
  if (!is_loose && !IsLlamaCppModel(metadata)) return absl::OkStatus();
  const bool copies_model = !is_loose && IsLlamaCppModel(input);
  for (const Export& tensor : tensors) {
    if (!copies_model || target.old_names.contains(tensor.name))
      TFMT_RETURN_IF_ERROR(CheckGgmlName(tensor.name));
    if (!copies_model) TFMT_RETURN_IF_ERROR(CheckGgmlRank(tensor));
  }
  return absl::OkStatus();
}

}  // namespace tfmt
