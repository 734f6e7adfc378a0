#include "io/foreign/folder/side_files.h"

#include <algorithm>
#include <filesystem>

#include "io/file_limits.h"
#include "io/foreign/folder/folder.h"

namespace tfmt {
namespace {

bool EndsInAny(std::string_view name, std::initializer_list<std::string_view> ends) {
  return std::any_of(ends.begin(), ends.end(), [&](auto end) { return name.ends_with(end); });
}

// A copy of these would hold the model as it was before the conversion.
bool HoldsWeights(std::string_view name) {
  return EndsInAny(
      name, {".safetensors", ".index.json", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx",
             ".onnx_data", ".h5", ".msgpack", ".ot", ".tflite", ".npz", ".tfmt", ".tfmtshard"});
}

bool IsPartOfAModel(std::string_view name) {
  return EndsInAny(name, {"config.json", "tokenizer.json", "vocab.json", "vocab.txt", "merges.txt",
                          "special_tokens_map.json", "added_tokens.json", "chat_template.json",
                          "modules.json", ".jinja", ".model", ".tiktoken"}) ||
         (name.ends_with(".py") &&
          (name.starts_with("modeling_") || name.starts_with("configuration_") ||
           name.starts_with("tokenization_")));
}

// Hidden folders, such as .git, are passed over. So are the output and other whole models.
absl::StatusOr<std::vector<std::string>> ListFiles(const std::string& source,
                                                   const std::string& output) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(source, error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    const bool hidden = entry->path().filename().string().starts_with('.');
    if (hidden || FileId::Of(entry->path() / kWeightsIndexFile) ||
        FileId::Of(entry->path()) == FileId::Of(output))
      entry.disable_recursion_pending();
    if (entry->is_regular_file(ignored)) names.push_back(entry->path().lexically_relative(source));
    TFMT_RETURN_IF_ERROR(CheckLimit(names.size(), kMaxShards, "files in the input's folder"));
  }
  if (error) return SystemError("read", source, error.value());
  std::sort(names.begin(), names.end());
  return names;
}

bool HasContent(const std::string& path, const Storage& bytes) {
  const auto file = Source::Open({{path, bytes.size_bytes}});
  const absl::StatusOr<Storage> own =
      file.ok() ? (*file)->Read(0, bytes.size_bytes) : file.status();
  return own.ok() && TextOf(*own) == TextOf(bytes);
}

std::string SomeFilesText(const std::vector<std::string>& names) {
  return Cat(Quoted(names[0]),
             names.size() > 1 ? Cat(" and ", CountText(std::ssize(names) - 1, "other file")) : "");
}

}  // namespace

absl::Status CheckReplaceable(const AtomicFolder& output, const std::string& name,
                              bool replaces_model) {
  if (replaces_model || !FileId::Of(Cat(output.target(), "/", name))) return absl::OkStatus();
  return absl::AlreadyExistsError(
      Cat(Quoted(output.target()), " has a file ", Quoted(name),
          " that belongs to no model there, and would be lost; name another folder"));
}

absl::Status CopySideFiles(const std::string& source, bool replaces_model, AtomicFolder& output,
                           std::vector<std::string>& notes) {
  if (FileId::Of(source) == FileId::Of(output.target())) return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFiles(source, output.target()));
  std::vector<std::string> left;
  std::vector<std::string> kept;
  for (const std::string& name : names) {
    const bool is_rewritten = name == kConfigFile || name == kQuantizeConfigFile ||
                              (name.find('/') == std::string::npos &&
                               EndsInAny(name, {".safetensors", ".safetensors.index.json"}));
    if (is_rewritten) continue;
    TFMT_ASSIGN_OR_RETURN(const auto file, Source::Open({{Cat(source, "/", name)}}));
    if (HoldsWeights(name) || file->size() > kMaxSideFileBytes) {
      left.push_back(name);
      continue;
    }
    TFMT_ASSIGN_OR_RETURN(const Storage bytes, file->Read(0, file->size()));
    const std::string old = Cat(output.target(), "/", name);
    if (HasContent(old, bytes)) continue;
    if (FileId::Of(old) && !IsPartOfAModel(name)) {
      kept.push_back(name);
      continue;
    }
    TFMT_RETURN_IF_ERROR(CheckReplaceable(output, name, replaces_model));
    TFMT_RETURN_IF_ERROR(output.AddFile(
        name, [&](TemporaryFile& copy) { return copy.Append(bytes.data, bytes.size_bytes); }));
  }
  if (!left.empty()) {
    notes.push_back(Cat("other weights and large files are not copied, which leaves out ",
                        SomeFilesText(left)));
  }
  if (!kept.empty()) notes.push_back(Cat("the output folder keeps its own ", SomeFilesText(kept)));
  return absl::OkStatus();
}

}  // namespace tfmt
