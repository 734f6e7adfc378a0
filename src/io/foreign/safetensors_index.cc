// Hugging Face's model.safetensors.index.json: which of several safetensors files holds each
// tensor.

#include <simdjson.h>

#include <filesystem>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "io/file_limits.h"
#include "io/foreign/json_error.h"
#include "io/foreign/safetensors.h"

namespace tfmt {
namespace {

// The file of each tensor.
using WeightMap = std::unordered_map<std::string, std::string>;

absl::StatusOr<WeightMap> ParseWeightMap(std::string_view json) {
  if (json.starts_with("\xEF\xBB\xBF")) json.remove_prefix(3);
  simdjson::dom::parser parser;
  simdjson::dom::element root;
  if (const auto error = parser.parse(json.data(), json.size()).get(root);
      error != simdjson::SUCCESS) {
    return Damaged("this is not valid JSON: ",
                   DescribeJsonError(json, simdjson::error_message(error)));
  }
  simdjson::dom::object map;
  if (root["weight_map"].get(map) != simdjson::SUCCESS) {
    return Invalid("this is JSON, but not an index of safetensors files: it has no 'weight_map'");
  }
  WeightMap files;
  for (const auto [name, value] : map) {
    std::string_view file;
    if (value.get(file) != simdjson::SUCCESS || file.starts_with('/') ||
        Cat("/", file, "/").find("/../") != std::string::npos) {
      return Invalid("tensor ", Quoted(name), " must be in a file inside the index's folder");
    }
    files[std::string(name)] = std::filesystem::path(file).lexically_normal();
  }
  return files;
}

absl::StatusOr<Catalog> ReadPart(const std::string& path, Source::Access access,
                                 const std::vector<std::string_view>& expected,
                                 CatalogReader read) {
  TFMT_ASSIGN_OR_RETURN(const std::shared_ptr<const Source> file, Source::Open({{path}}, access));
  TFMT_ASSIGN_OR_RETURN(Catalog part, Within(Quoted(path), read(file)));
  if (part.type != FileType::kSafetensors)
    return Invalid(Quoted(path), " is not a safetensors file");
  const std::unordered_set<std::string_view> present(part.names.begin(), part.names.end());
  for (const std::string_view name : expected) {
    if (!present.contains(name)) return Damaged(Quoted(path), " lacks its tensor ", Quoted(name));
  }
  return part;
}

}  // namespace

absl::StatusOr<Catalog> ReadSafetensorsIndex(const Source& file, const std::string& path,
                                             CatalogReader read) {
  TFMT_RETURN_IF_ERROR(CheckLimit(file.size(), kMaxJsonBytes, "bytes of JSON"));
  TFMT_ASSIGN_OR_RETURN(const Storage json, file.Read(0, file.size()));
  TFMT_ASSIGN_OR_RETURN(const WeightMap file_of, ParseWeightMap(TextOf(json)));
  std::map<std::string_view, std::vector<std::string_view>> files;
  for (const auto& [tensor, name] : file_of) files[name].push_back(tensor);
  TFMT_RETURN_IF_ERROR(CheckLimit(files.size(), kMaxShards, "shards"));
  if (path.empty()) return Invalid("an index of safetensors files must be opened by its own path");
  Catalog whole;
  whole.type = FileType::kSafetensors;
  for (const auto& [name, expected] : files) {
    TFMT_ASSIGN_OR_RETURN(
        Catalog part, ReadPart(Cat(DirectoryOf(path), "/", name), file.access(), expected, read));
    TFMT_RETURN_IF_ERROR(
        CheckLimit(whole.names.size() + part.names.size(), kMaxTensors, "tensors"));
    for (size_t i = 0; i < part.names.size(); ++i) {
      // A shard may still hold an old copy of a tensor that the index maps to another.
      const auto mapped = file_of.find(part.names[i]);
      if (mapped != file_of.end() && mapped->second != name) continue;
      part.payloads[i].source = whole.sources.size();
      whole.Add(std::move(part.names[i]), part.entries[i].variants[0].layout, part.payloads[i],
                part.entries[i].attributes().unknown);
    }
    whole.sources.push_back(part.sources[0]);
    whole.metadata.merge(part.metadata);
  }
  return whole;
}

}  // namespace tfmt
