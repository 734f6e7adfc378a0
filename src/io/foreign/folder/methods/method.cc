#include "io/foreign/folder/methods/method.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tfmt {
namespace {

// The word of `known` that lists `key`.
std::optional<std::string_view> WordFor(std::string_view key, std::string_view known) {
  for (const std::string_view word : SplitText(known, ' ')) {
    if (!word.empty() && word.substr(0, word.find('=')) == key) return word;
  }
  return std::nullopt;
}

absl::Status CheckIsObject(const Config& config, const std::string& key) {
  if (SaysNothing(config.Json(key)) || !config.Object(key).empty()) return absl::OkStatus();
  return Invalid("the value of ", Quoted(key), " is not a JSON object");
}

}  // namespace

absl::Status CheckKeys(const Config& config, std::string_view known) {
  for (const auto& [key, json] : config.members()) {
    const std::optional<std::string_view> word = WordFor(key, known);
    if (!word) return Invalid("tfmt does not know the key ", Quoted(key));
    if (*word == key || SaysNothing(json)) continue;
    const std::string value = json.starts_with('"') ? config.Text(key) : json;
    const std::vector<std::string_view> admitted = SplitText(word->substr(key.size() + 1), '|');
    constexpr size_t kLongestShown = 60;
    if (std::find(admitted.begin(), admitted.end(), value) == admitted.end())
      return Invalid("tfmt does not know the ", key, " ", Quoted(value.substr(0, kLongestShown)));
  }
  return absl::OkStatus();
}

absl::Status CheckKeysOf(const Config& config, const std::string& key, std::string_view known) {
  TFMT_RETURN_IF_ERROR(CheckIsObject(config, key));
  return Within(Quoted(key), CheckKeys(config.Object(key), known));
}

absl::Status CheckKeysOfEach(const Config& config, const std::string& key, std::string_view known) {
  TFMT_RETURN_IF_ERROR(CheckIsObject(config, key));
  const Config all = config.Object(key);
  for (const auto& [name, json] : all.members())
    TFMT_RETURN_IF_ERROR(Within(Quoted(key), CheckKeysOf(all, name, known)));
  return absl::OkStatus();
}

FoundLayers EachLayer(const RawArrays& arrays, std::string_view suffix,
                      absl::FunctionRef<FoundLayer(const std::string& stem)> find) {
  std::vector<Layer> layers;
  for (const std::string& array : arrays.names()) {
    if (!array.ends_with(suffix)) continue;
    const std::string stem = array.substr(0, array.size() - suffix.size());
    TFMT_ASSIGN_OR_RETURN(std::optional<Layer> layer, find(stem));
    if (!layer) continue;
    for (const std::string& plane : layer->planes) TFMT_RETURN_IF_ERROR(arrays.Get(plane).status());
    layers.push_back(*std::move(layer));
  }
  return layers;
}

std::optional<int64_t> FitGroups(int64_t columns, int64_t size, int64_t count) {
  if (size == -1 || size > columns) return count == 1 ? std::optional(-1) : std::nullopt;
  return size > 0 && CeilDiv(columns, size) == count ? std::optional(size) : std::nullopt;
}

absl::StatusOr<bool> IsReordered(const RawArrays& arrays, const std::string& name, Layer& layer) {
  if (!arrays.Has(name)) return false;
  TFMT_ASSIGN_OR_RETURN(const std::vector<int64_t> groups, arrays.Integers(name));
  const int64_t columns = layer.shape.back();
  if (std::ssize(groups) != columns)
    return arrays.Misfit(name, Cat("the layer has ", columns, " columns"));
  const int64_t stated = *ParseInteger(layer.params.at("group_size"));
  const int64_t size = stated > 0 ? stated : columns;
  const int64_t count = CeilDiv(columns, size);
  bool reordered = false;
  for (int64_t i = 0; i < columns && layer.damage.ok(); ++i) {
    reordered = reordered || groups[i] != i / size;
    if (groups[i] >= 0 && groups[i] < count) continue;
    layer.damage = Damaged(Quoted(name), " puts column ", i, " in group ", groups[i],
                           ", but the layer has ", CountText(count, "group"));
  }
  return reordered && count > 1;
}

}  // namespace tfmt
