#include "io/foreign/folder/output_layers.h"

#include <algorithm>
#include <set>

#include "base/status.h"
#include "encoding/built_in/kinds.h"
#include "io/foreign/folder/folder.h"

namespace tfmt {
namespace {

bool HasWholeAxis(Format fp8, const std::string& axis) { return FormatParam(fp8, axis) == "-1"; }

// The methods that can hold an encoded tensor, the most usual one first.
std::vector<std::string> MethodsFor(const Export& tensor) {
  const Format format = tensor.layout.format();
  const std::string kind = format->kind();
  if (kind == "fp8_blocks") {
    if (HasWholeAxis(format, "columns")) return {"compressed_tensors"};
    return {"fp8", "compressed_tensors"};
  }
  if (kind != "mxfp4_planes") return {kind};
  if (tensor.layout.rank() == 2) return {"compressed_tensors", "mlx"};
  if (tensor.name.find("switch_") != std::string::npos) return {"mlx"};
  return {"mxfp4", "mlx"};
}

// Whether a config of `method`, which can hold layers of either format, can hold both.
bool ShareAConfig(const std::string& method, Format a, Format b) {
  const auto agree = [&](const char* key) { return FormatParam(a, key) == FormatParam(b, key); };
  if (method == "gptq") return agree("version");
  if (method == "awq") return agree("group_size");
  return method != "fp8" || (agree("rows") && agree("columns"));
}

// The first quantized tensor that a config of `method` cannot hold beside `first`.
const Export* FindMisfit(const std::string& method, const Export& first,
                         const std::vector<Export>& tensors) {
  for (const Export& tensor : tensors) {
    if (!tensor.layout.is_encoded()) continue;
    if (std::ranges::count(MethodsFor(tensor), method) == 0 ||
        !ShareAConfig(method, first.layout.format(), tensor.layout.format()))
      return &tensor;
  }
  return nullptr;
}

const Export* FirstQuantized(const std::vector<Export>& tensors) {
  const auto found = std::ranges::find_if(tensors, [](auto& t) { return t.layout.is_encoded(); });
  return found == tensors.end() ? nullptr : &*found;
}

absl::Status CheckNewLayer(const std::string& method, const Export& tensor) {
  const Format format = tensor.layout.format();
  const bool is_rare_fp8 = !FormatParam(format, "code_dtype").empty() ||
                           (FormatParam(format, "scale_dtype") == "f8e8m0" && method != "fp8");
  if (format->kind() == "nf4" || format->kind() == "nvfp4_planes" || is_rare_fp8) {
    return Invalid("a folder holds ", format.name(),
                   " only as the input folder had it, with no other layer quantized anew; convert "
                   "it (--format compressed_tensors --requantize), decode it (--dtype bf16), or "
                   "write a .tfmt file");
  }
  if (format->kind() == "fp8_blocks") {
    const bool fits = HasWholeAxis(format, "columns")
                          ? HasWholeAxis(format, "rows") || FormatParam(format, "rows") == "1"
                          : !HasWholeAxis(format, "rows");
    if (!fits) {
      return Invalid("no config describes ", format.name(),
                     "; give FP8 a scale for each block, for each row (rows=1,columns=-1) or for "
                     "the whole tensor (rows=-1,columns=-1)");
    }
  }
  const bool takes_stacks = method == "mlx" || method == "mxfp4" || method == "fp8";
  const bool is_stack = tensor.layout.rank() > 2 && takes_stacks;
  if ((tensor.layout.rank() != 2 && !is_stack) ||
      (!tensor.name.ends_with(kWeightSuffix) && (!is_stack || method == "mlx"))) {
    return Invalid("in a folder, only a matrix whose name ends in '.weight' can be quantized; ",
                   "rename it, or give it a dtype (--dtype ", Quoted(tensor.name + "=bf16"), ")");
  }
  return CheckWholeGroups(format, tensor.layout.shape());
}

}  // namespace

std::string FormatParam(Format format, const std::string& key, const std::string& usual) {
  const FormatParams params = format->params();
  return params.contains(key) ? params.at(key) : usual;
}

std::vector<OutputLayer> OutputLayersOf(const std::vector<Export>& tensors) {
  constexpr std::string_view kInputScale = ".input_scale";
  std::set<std::string_view> scaled;
  for (const Export& tensor : tensors) {
    const std::string_view name = tensor.name;
    if (name.ends_with(kInputScale)) scaled.insert(name.substr(0, name.rfind('.')));
  }
  std::vector<OutputLayer> layers;
  for (const Export& tensor : tensors) {
    const Layout& layout = tensor.layout;
    const Role role = RoleOf(tensor.name, layout.shape());
    const bool is_weight = layout.rank() > 1 && tensor.name.ends_with(kWeightSuffix);
    if (!is_weight && role != Role::kExpertStack) continue;
    const std::string_view module = ModuleNameOf(tensor.name);
    layers.push_back(
        {module, role, layout.is_encoded() ? layout.format() : Format(), scaled.contains(module)});
  }
  return layers;
}

absl::Status CheckWholeGroups(Format format, DimSpan shape) {
  if (format->kind() != "compressed_tensors" || shape.empty()) return absl::OkStatus();
  const int64_t size = ParseInteger(FormatParam(format, "group_size")).value_or(-1);
  if (size < 1 || shape.back() % size == 0) return absl::OkStatus();
  return Invalid("runtimes need the last axis of ", format.name(), " to be a multiple of ", size,
                 ", but the shape is ", shape);
}

absl::Status CheckFolderFormat(Format format) {
  constexpr std::string_view kKinds[] = {"compressed_tensors", "gptq", "awq",         "fp8_blocks",
                                         "mxfp4_planes",       "nf4",  "nvfp4_planes"};
  const std::string kind = IsBuiltInEncoding(format) ? format->kind() : "";
  if (kind == "mlx") {
    const std::string size = FormatParam(format, "group_size");
    if (size == "32" || size == "64" || size == "128") return absl::OkStatus();
    return Invalid("MLX loads only groups of 32, 64 or 128, not ", format.name());
  }
  if (std::ranges::count(kKinds, kind) > 0) return absl::OkStatus();
  return Invalid("a folder cannot hold ", UnambiguousName(format),
                 "; convert it to compressed_tensors, fp8_blocks, awq, gptq or mlx (--format), "
                 "decode it (--dtype bf16), or write a .tfmt file");
}

absl::StatusOr<std::string> FolderMethodOf(const std::vector<Export>& tensors) {
  const Export* first = FirstQuantized(tensors);
  if (first == nullptr) return "";
  const std::vector<std::string> methods = MethodsFor(*first);
  for (const std::string& method : methods) {
    if (FindMisfit(method, *first, tensors) == nullptr) return method;
  }
  return methods.back();
}

absl::Status CheckDescribable(const std::string& method, const std::vector<Export>& tensors) {
  const Export* first = FirstQuantized(tensors);
  if (first == nullptr) return absl::OkStatus();
  for (const Export& tensor : tensors) {
    if (tensor.layout.is_encoded())
      TFMT_RETURN_IF_ERROR(Within("tensor " + Quoted(tensor.name), CheckNewLayer(method, tensor)));
  }
  const Export* other = FindMisfit(method, *first, tensors);
  if (other == nullptr) return absl::OkStatus();
  return Invalid("one config cannot describe both ", first->layout.format().name(), " of ",
                 Quoted(first->name), " and ", other->layout.format().name(), " of ",
                 Quoted(other->name), "; give them one format (--format) whose groups divide both ",
                 first->layout.shape().back(), " and ", other->layout.shape().back(),
                 " columns, or write a .tfmt file");
}

const std::string& InputNameOf(const ExportTarget& target, const Export& tensor) {
  const auto renamed = target.old_names.find(tensor.name);
  return renamed == target.old_names.end() ? tensor.name : renamed->second;
}

bool KeepsInputQuantization(const ExportTarget& target, const std::vector<Export>& tensors) {
  const ModelFolder* source = target.source_folder.get();
  if (source == nullptr || (source->config.empty() && source->quantization_files.empty()) ||
      source->original_arrays == nullptr || FirstQuantized(tensors) == nullptr)
    return false;
  return std::ranges::all_of(tensors, [&](const Export& tensor) {
    if (!tensor.layout.is_encoded()) return true;
    const std::string& old_name = InputNameOf(target, tensor);
    const auto joined = source->joined.find(old_name);
    if (joined == source->joined.end() || joined->second != tensor.layout.format()) return false;
    // A stack has the input's name of its first expert.
    const bool was_stacked = tensor.layout.rank() > 2 && ParseExpertName(ModuleNameOf(old_name));
    return !was_stacked &&
           old_name.ends_with(kWeightSuffix) == tensor.name.ends_with(kWeightSuffix);
  });
}

}  // namespace tfmt
