#include "convert/metadata_edits.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "convert/diff_keys.h"
#include "io/archive/file_type.h"
#include "io/file_limits.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/metadata_text.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

constexpr char kGgufTemplateKey[] = "tokenizer.chat_template";

// The text of a file, without what editors add: a byte order mark, carriage returns, and the
// newline after a single line.
absl::StatusOr<std::string> ReadValueFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (char chunk[1 << 16]; file.read(chunk, sizeof chunk).gcount() > 0;) {
    text.append(chunk, file.gcount());
    TFMT_RETURN_IF_ERROR(CheckLimit(text.size(), kMaxConfigBytes, "bytes in a value's file"));
  }
  if (!file.eof()) return SystemError("read", path, errno);
  if (!IsUtf8(text) || text.find('\0') != std::string::npos)
    return Invalid(Quoted(path), " is not UTF-8 text; save it as UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  absl::StrReplaceAll({{"\r\n", "\n"}}, &text);
  if (text.ends_with('\n') && text.find('\n') == text.size() - 1) text.pop_back();
  if (text.empty()) return Invalid(Quoted(path), " is empty; for an empty value, write KEY=");
  return text;
}

absl::Status NoSuchType(std::string_view type) {
  return Invalid("there is no type ", Quoted(type),
                 "; the types are u8 to u64, s8 to s64, f32, f64, bool and text");
}

// Refuses a new key whose ending looks like a mistyped type, as in "count:uint32".
absl::Status CheckIsNoType(const MetadataEdit& edit) {
  const size_t colon = edit.key.rfind(':');
  if (colon == std::string::npos) return absl::OkStatus();
  return Invalid(std::string(NoSuchType(edit.key.substr(colon + 1)).message()),
                 ". If the colon belongs to the key, write ", Quoted(edit.key + ":text=..."));
}

// Refuses a new key that looks like a slip for `known`: its last part alone, or one letter off.
// Numbered keys and the ids of tokens differ that little on purpose.
absl::Status CheckIsNoSlip(const MetadataEdit& edit, std::string_view known) {
  constexpr size_t kShortest = 8;
  const std::string& key = edit.key;
  const bool is_near = key.size() >= kShortest && !key.ends_with("_token_id") &&
                       std::none_of(key.begin(), key.end(), absl::ascii_isdigit) &&
                       DiffersByOneSlip(key, known);
  if (!edit.type.empty() || (!is_near && !known.ends_with("." + key))) return absl::OkStatus();
  return Invalid("there is no such key; did you mean ", Quoted(known),
                 "? To add a new key, give its type, as in ", Quoted(key + ":text=..."));
}

// A template has braces, so the name of a file is none.
absl::Status CheckIsNoPath(const MetadataEdit& edit) {
  if (!edit.key.ends_with("chat_template") || edit.value.find('{') != std::string::npos ||
      !FileId::Of(edit.value))
    return absl::OkStatus();
  return Invalid("to read the template from that file, write ", Quoted("@" + edit.value));
}

// llama.cpp insists on the types of the keys that it reads, and text alone may not tell the type.
absl::StatusOr<MetadataValue> NewValue(const MetadataEdit& edit, const TypedMetadata& metadata) {
  const MetadataValue text = {std::vector{edit.value}};
  const MetadataValue* architecture = FindValue(metadata, "general.architecture");
  const bool is_count = edit.key == "general.alignment" || edit.key == "general.file_type" ||
                        edit.key == "general.quantization_version" ||
                        edit.key.ends_with("_token_id");
  const bool is_read =
      architecture != nullptr &&
      (is_count || edit.key.starts_with(architecture->ToString() + ".") ||
       edit.key.starts_with("tokenizer.ggml.") || edit.key.starts_with("general.sampling."));
  if (!is_read) return text;
  if (is_count) return ParseLike(edit.value, *EmptyValueOfType("u32"));
  if (edit.value == "true" || edit.value == "false")
    return ParseLike(edit.value, *EmptyValueOfType("bool"));
  if (!edit.value.starts_with('[') && !ParseLike(edit.value, *EmptyValueOfType("f64")).ok())
    return text;
  return Invalid("the key is new, and llama.cpp insists on its type; give that too, as in ",
                 Quoted(edit.key + ":u32=4096"), " or ", Quoted(edit.key + ":f32=1e6"));
}

absl::Status SetKey(const MetadataEdit& edit, TypedMetadata& metadata) {
  TFMT_RETURN_IF_ERROR(CheckName(edit.key));
  const std::optional<MetadataValue> stated = EmptyValueOfType(edit.type);
  if (!stated && !edit.type.empty()) return NoSuchType(edit.type);
  const MetadataValue* like = stated ? &*stated : FindValue(metadata, edit.key);
  if (like == nullptr) {
    TFMT_RETURN_IF_ERROR(CheckIsNoType(edit));
    for (const auto& [key, value] : metadata.pairs) TFMT_RETURN_IF_ERROR(CheckIsNoSlip(edit, key));
    if (FindValue(metadata, "general.architecture") != nullptr && edit.key != kGgufTemplateKey)
      TFMT_RETURN_IF_ERROR(CheckIsNoSlip(edit, kGgufTemplateKey));
  }
  TFMT_ASSIGN_OR_RETURN(MetadataValue value,
                        like != nullptr ? ParseLike(edit.value, *like) : NewValue(edit, metadata));
  SetValue(metadata, edit.key, std::move(value));
  return absl::OkStatus();
}

absl::Status UnsetKey(const std::string& key, TypedMetadata& metadata) {
  if (std::erase_if(metadata.pairs, [&](const auto& pair) { return pair.first == key; }) > 0)
    return absl::OkStatus();
  std::vector<std::string> keys;
  for (const auto& [own, value] : metadata.pairs) keys.push_back(own);
  return Invalid("the metadata has no such key", Suggestion(key, keys));
}

// Sets the member at a path such as "text_config.rope_theta" to `value`, or erases it if that is
// null. A text stays a text. Returns whether the config has the member.
absl::StatusOr<bool> EditConfig(Config& config, std::string_view path, const std::string* value,
                                int depth = 0) {
  const std::string key(path);
  if (const std::string_view old = config.Json(key); !old.empty()) {
    if (value == nullptr) {
      config.Erase(key);
      return true;
    }
    TFMT_ASSIGN_OR_RETURN(std::string json, JsonLike(*value, old));
    config.Set(key, std::move(json));
    return true;
  }
  const size_t dot = path.find('.');
  if (dot == std::string_view::npos) return false;
  const std::string outer(path.substr(0, dot));
  Config inner = config.Object(outer);
  if (inner.empty()) return false;
  TFMT_ASSIGN_OR_RETURN(const bool found,
                        EditConfig(inner, path.substr(dot + 1), value, depth + 1));
  if (found) config.Set(outer, inner.ToString(depth + 1));
  return found;
}

// Returns whether the key belongs to the folder's own files.
absl::StatusOr<bool> EditFolder(const std::string& key, const std::string* value,
                                ExportTarget& target) {
  if (target.type != FileType::kFolder) return false;
  if (key == "chat_template" || key == kGgufTemplateKey) {
    if (value == nullptr)
      return Invalid("a folder's chat template may stand in several files; delete it there");
    target.text_files["chat_template.jinja"] = *value;
    return true;
  }
  if (target.source_folder == nullptr) return false;
  auto folder = std::make_shared<ModelFolder>(*target.source_folder);
  TFMT_ASSIGN_OR_RETURN(const bool found, EditConfig(folder->config, key, value));
  if (found) target.source_folder = std::move(folder);
  return found;
}

}  // namespace

absl::StatusOr<MetadataEdit> MetadataEdit::Parse(std::string_view text) {
  const size_t equals = text.find('=');
  std::string_view key = Trim(text.substr(0, equals));
  if (equals == std::string_view::npos || key.empty())
    return AsUsageError(Invalid("write ", Quoted(text), " as KEY=VALUE, or as KEY=@FILE"));
  MetadataEdit edit = {.key = std::string(key), .value = std::string(text.substr(equals + 1))};
  if (const size_t colon = key.rfind(':');
      colon != std::string_view::npos && EmptyValueOfType(key.substr(colon + 1))) {
    edit.key = key.substr(0, colon);
    edit.type = key.substr(colon + 1);
  }
  if (!edit.value.starts_with('@')) return edit;
  edit.value.erase(0, 1);
  if (edit.value.starts_with('@')) return edit;
  TFMT_ASSIGN_OR_RETURN(edit.value, ReadValueFile(edit.value));
  return edit;
}

absl::Status ApplyEdits(const ConvertOptions& options, TypedMetadata& metadata,
                        ExportTarget& target) {
  const auto apply = [&](const std::string& key, const MetadataEdit* edit) -> absl::Status {
    if (edit != nullptr) TFMT_RETURN_IF_ERROR(CheckIsNoPath(*edit));
    TFMT_ASSIGN_OR_RETURN(const bool done,
                          EditFolder(key, edit != nullptr ? &edit->value : nullptr, target));
    if (done) return absl::OkStatus();
    if (edit == nullptr) return UnsetKey(key, metadata);
    if (target.type == FileType::kFolder && target.source_folder != nullptr &&
        FindValue(metadata, key) == nullptr) {
      for (const auto& [known, json] : FlatConfig(target.source_folder->config))
        TFMT_RETURN_IF_ERROR(CheckIsNoSlip(*edit, known));
    }
    return SetKey(*edit, metadata);
  };
  for (const std::string& key : options.unset)
    TFMT_RETURN_IF_ERROR(Within("cannot unset " + Quoted(key), apply(key, nullptr)));
  for (const MetadataEdit& edit : options.set)
    TFMT_RETURN_IF_ERROR(Within("cannot set " + Quoted(edit.key), apply(edit.key, &edit)));
  return absl::OkStatus();
}

}  // namespace tfmt
