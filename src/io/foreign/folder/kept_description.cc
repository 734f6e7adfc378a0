#include "io/foreign/folder/kept_description.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/new_description.h"

namespace tfmt {
namespace {

// The keys that list plain layers.
constexpr const char* kPlainListKeys[] = {"ignore", "modules_to_not_convert", "ignored_layers",
                                          "exclude_modules", "llm_int8_skip_modules"};
// The keys of GPTQ that follow from the layers' names and formats.
constexpr const char* kGptqLayerKeys[] = {"bits",    "group_size",
                                          "lm_head", "block_name_to_quantize",
                                          "dynamic", "modules_in_block_to_quantize"};

// A module that was renamed or decoded. The names are JSON strings, as the lists have them.
struct ChangedModule {
  std::string old_name;
  std::string name;
  Format format;
  bool was_decoded;
  bool is_layer;  // Whether it is a matrix, which a runtime might take for quantized.
};

// The text that a module's name must have to match an entry of a list, which may be a name, a part
// of one, or a simple pattern: "lm_head" for "re:.*lm_head$".
std::string LiteralPartOf(std::string_view json) {
  return absl::StrReplaceAll(std::string(json), {{"\"re:", ""},
                                                 {"\"", ""},
                                                 {R"((.*\\.)?)", ""},
                                                 {".*", ""},
                                                 {"*", ""},
                                                 {"\\", ""},
                                                 {"^", ""},
                                                 {"$", ""}});
}

class DescriptionEditor {
 public:
  DescriptionEditor(const ExportTarget& target, const std::vector<Export>& tensors,
                    std::string method)
      : tensors_(tensors), method_(std::move(method)) {
    const ModelFolder* source = target.source_folder.get();
    for (const Export& tensor : tensors) {
      const std::string& old_name = InputNameOf(target, tensor);
      const auto module = [](const std::string& name) {
        return JsonString(name.substr(0, name.rfind('.')));
      };
      modules_.insert(module(tensor.name));
      has_cache_scales_ = has_cache_scales_ || tensor.name.ends_with("k_scale");
      const bool is_encoded = tensor.layout.is_encoded();
      const bool was_decoded =
          source != nullptr && !is_encoded && source->joined.contains(old_name);
      has_decoded_ = has_decoded_ || was_decoded;
      if (module(old_name) == module(tensor.name) && !was_decoded) continue;
      // Raw arrays do not show which layers are plain.
      const bool is_layer = !method_.empty() && tensor.layout.rank() > 1;
      changed_.push_back({module(old_name), module(tensor.name),
                          is_encoded ? tensor.layout.format() : Format(), was_decoded, is_layer});
      new_names_.emplace(module(old_name), module(tensor.name));
    }
  }

  bool has_work() const { return !changed_.empty(); }

  // `depth` counts the objects around the description.
  absl::Status Edit(Config& description, int depth) const {
    // ModelOpt's own file has its settings one level down.
    if (Config inner = description.Object("quantization"); !inner.empty()) {
      TFMT_RETURN_IF_ERROR(Edit(inner, depth + 1));
      description.Set("quantization", inner.ToString(depth + 1));
      return absl::OkStatus();
    }
    if (method_ == "gptq") {
      const Config fresh = NewDescription(method_, OutputLayersOf(tensors_), true);
      for (const char* key : kGptqLayerKeys) {
        description.Erase(key);
        if (!fresh.Json(key).empty()) description.Set(key, std::string(fresh.Json(key)));
      }
      return absl::OkStatus();
    }
    description = WithNewKeys(description);
    if (const Config layers = description.Object("quantized_layers"); !layers.empty())
      description.Set("quantized_layers", WithNewKeys(layers).ToString(depth + 1));
    EditPlainLists(description, depth);
    if (has_decoded_ && !has_cache_scales_) {
      description.Erase("kv_cache_scheme");
      description.Erase("kv_cache_quant_algo");
    }
    return EditTargets(description, depth);
  }

 private:
  // For an object with a member for each layer, as MLX has.
  Config WithNewKeys(const Config& object) const {
    std::set<std::string_view> decoded;
    for (const ChangedModule& module : changed_) {
      if (module.was_decoded) decoded.insert(module.old_name);
    }
    Config edited;
    for (const auto& [key, json] : object.members()) {
      const std::string quoted = Cat("\"", key, "\"");
      const auto renamed = new_names_.find(quoted);
      if (renamed == new_names_.end() || (!json.starts_with('{') && json != "false")) {
        edited.Set(key, json);
      } else if (!decoded.contains(quoted)) {
        edited.Set(renamed->second.substr(1, renamed->second.size() - 2), json);
      }
    }
    return edited;
  }

  bool IsStale(std::string_view entry) const {
    const std::string part = LiteralPartOf(entry);
    const auto has_part = [&](const std::string& name) { return name.find(part) != name.npos; };
    return !method_.empty() && entry != R"("Linear")" &&
           std::ranges::any_of(changed_, has_part, &ChangedModule::old_name) &&
           std::ranges::none_of(modules_, has_part);
  }

  // Renames the entries that are whole names, and drops those that matched only old names. A
  // pattern may no longer match, so if there is one, all modules that `belongs` picks are added.
  template <typename Predicate>
  std::string EditedList(std::string_view json, Predicate belongs, int depth) const {
    std::vector<std::string> entries;
    bool has_patterns = false;
    for (const std::string_view item : JsonItems(json)) {
      const std::string entry(item);
      const auto renamed = new_names_.find(entry);
      if (renamed != new_names_.end()) {
        entries.push_back(renamed->second);
        continue;
      }
      has_patterns = has_patterns || (!modules_.contains(entry) && entry != R"("Linear")");
      if (modules_.contains(entry) || !IsStale(entry)) entries.push_back(entry);
    }
    std::set<std::string> listed(entries.begin(), entries.end());
    for (const ChangedModule& module : changed_) {
      if (module.is_layer && belongs(module) && (module.was_decoded || has_patterns) &&
          listed.insert(module.name).second)
        entries.push_back(module.name);
    }
    return JsonListOf(entries, depth);
  }

  void EditPlainLists(Config& description, int depth) const {
    const std::string name = description.Text("quant_method");
    std::string usual = "modules_to_not_convert";
    if (name == "bitsandbytes") usual = "llm_int8_skip_modules";
    if (!description.Json("quant_algo").empty()) usual = "exclude_modules";
    if (!description.Json("config_groups").empty()) usual = "ignore";
    const bool is_mlx = name.empty() && description.Integer("bits") && method_ != "awq";
    const auto is_plain = [](const ChangedModule& module) { return !module.format.is_encoded(); };
    for (const std::string key : kPlainListKeys) {
      if (SaysNothing(description.Json(key)) && (key != usual || !has_decoded_ || is_mlx)) continue;
      // Without a list, loaders leave out the output layer by themselves.
      const bool is_new = JsonItems(description.Json(key)).empty() && key != "ignore";
      description.Set(
          key, EditedList(is_new ? R"(["lm_head"])" : description.Json(key), is_plain, depth + 1));
    }
  }

  // Whether the weights of one of compressed-tensors' groups could have this format.
  static bool CouldHave(const Config& weights, Format format) {
    const bool is_fp8 = format->kind() == "fp8_blocks";
    const std::string size = FormatParam(format, "group_size", "-1");
    return weights.Json("num_bits") == FormatParam(format, "bits", is_fp8 ? "8" : "4") &&
           (weights.Text("type") == "float") == (format->kind() != "compressed_tensors") &&
           (size == "-1" || weights.Json("group_size") == size);
  }

  absl::Status EditTargets(Config& description, int depth) const {
    const Config groups = description.Object("config_groups");
    Config edited = groups;
    std::set<std::string_view> placed;
    for (const auto& [key, json] : groups.members()) {
      Config group = groups.Object(key);
      if (group.Json("targets").empty()) continue;
      const Config weights = group.Object("weights");
      const auto belongs = [&](const ChangedModule& module) {
        return module.format.is_encoded() &&
               (groups.members().size() == 1 || CouldHave(weights, module.format));
      };
      const std::string targets = EditedList(group.Json("targets"), belongs, depth + 3);
      const std::vector<std::string_view> items = JsonItems(targets);
      const std::set<std::string_view> listed(items.begin(), items.end());
      for (const ChangedModule& module : changed_) {
        if (module.format.is_encoded() && listed.contains(module.name) &&
            !placed.insert(module.name).second) {
          return Invalid("the config picks layers by patterns, and does not show which of its ",
                         "groups the renamed layer ", module.name, " belongs to; keep its name, ",
                         "or list the layers by name in the config's targets");
        }
      }
      group.Set("targets", targets);
      edited.Set(key, group.ToString(depth + 2));
    }
    if (!groups.empty()) description.Set("config_groups", edited.ToString(depth + 1));
    return absl::OkStatus();
  }

  const std::vector<Export>& tensors_;
  std::string method_;
  std::vector<ChangedModule> changed_;
  std::map<std::string, std::string> new_names_;  // Of those, by their old names.
  std::set<std::string> modules_;                 // All of the output's.
  bool has_decoded_ = false;
  bool has_cache_scales_ = false;
};

// `path` holds the keys that lead from `config` to a description.
absl::Status EditDescriptionAt(const DescriptionEditor& editor,
                               absl::Span<const std::string_view> path, int depth, Config& config) {
  if (path.empty()) return editor.Edit(config, depth);
  const std::string key(path[0]);
  Config inner = config.Object(key);
  if (inner.empty()) return absl::OkStatus();
  TFMT_RETURN_IF_ERROR(EditDescriptionAt(editor, path.subspan(1), depth + 1, inner));
  config.Set(key, inner.ToString(depth + 1));
  return absl::OkStatus();
}

}  // namespace

absl::Status UpdateKeptDescriptions(const ExportTarget& target, const std::vector<Export>& tensors,
                                    const std::string& method, Config& config,
                                    std::map<std::string, Config>& files) {
  const DescriptionEditor editor(target, tensors, method);
  if (!editor.has_work()) return absl::OkStatus();
  Config rest = config;
  for (const QuantizationDescription& found : TakeQuantization(rest))
    TFMT_RETURN_IF_ERROR(EditDescriptionAt(editor, SplitText(found.place, '.'), 0, config));
  for (auto& [name, description] : files) TFMT_RETURN_IF_ERROR(editor.Edit(description, 0));
  return absl::OkStatus();
}

}  // namespace tfmt
