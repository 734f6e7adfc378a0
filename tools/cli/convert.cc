// tfmt convert.

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/files.h"
#include "cli/terminal.h"
#include "core/quantization.h"
#include "formats/builtin.h"
#include "formats/parse.h"
#include "io/safetensors.h"
#include "tfmt/tfmt.h"

namespace tfmt::cli {
namespace {

// "bf16", or with quantization "s4(per=group,size=32,axis=-1,scale=asymmetric)".
struct Retyping {
  DType dtype;
  std::optional<QuantizeOptions> quantize = {};
};

absl::StatusOr<QuantizeOptions> ParseQuantizeOptions(const Call& call) {
  const FormatParams& params = call.params;
  TFMT_RETURN_IF_ERROR(CheckParamNames(call.name, params, {"per", "axis", "size", "scale"}));
  const auto word = [&](const std::string& key, const char* otherwise) {
    return params.contains(key) ? LowerCase(params.at(key)) : otherwise;
  };
  const std::string per = word("per", params.contains("size")   ? "group"
                                      : params.contains("axis") ? "axis"
                                                                : "tensor");
  const std::string scale = word("scale", "symmetric");
  QuantizeOptions options;
  if (per == "axis" || per == "group") options.axis = per == "axis" ? 0 : -1;
  if ((per != "tensor" && !options.axis) || (params.contains("axis") && !options.axis) ||
      params.contains("size") != (per == "group")) {
    return Invalid("write per=tensor, per=axis[,axis=A] or per=group,size=S[,axis=A]");
  }
  if (params.contains("axis")) {
    TFMT_ASSIGN_OR_RETURN(options.axis,
                          IntegerParam(call.name, params, "axis", -kMaxRank, kMaxRank - 1));
  }
  if (per == "group") {
    TFMT_ASSIGN_OR_RETURN(options.group_size, IntegerParam(call.name, params, "size", 1, 1 << 30));
  }
  if (scale == "asymmetric") {
    options.rule = ScaleRule::kAsymmetric;
  } else if (scale == "power_of_two") {
    options.rule = ScaleRule::kPowerOfTwo;
  } else if (scale != "symmetric") {
    return Invalid("scale is symmetric, asymmetric or power_of_two, not ", Quoted(scale));
  }
  return options;
}

absl::StatusOr<Retyping> ParseRetyping(std::string_view text) {
  if (text.find('(') == std::string_view::npos) {
    TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(text));
    return Retyping{dtype};
  }
  TFMT_ASSIGN_OR_RETURN(const Call call, ParseCall(text));
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(call.name));
  TFMT_ASSIGN_OR_RETURN(const QuantizeOptions options, ParseQuantizeOptions(call));
  TFMT_RETURN_IF_ERROR(CheckQuantizable(dtype, options.rule == ScaleRule::kAsymmetric));
  return Retyping{dtype, options};
}

// What becomes of one tensor.
struct Target {
  Layout layout;
  std::optional<QuantizeOptions> quantize;
};

absl::StatusOr<Layout> TargetLayout(const Layout& stored, const Format* format, DType dtype) {
  if (format == nullptr && dtype == stored.dtype()) return stored;
  if (format != nullptr) return Layout::Create(dtype, stored.shape(), *format);
  const absl::StatusOr<Layout> same = Layout::Create(dtype, stored.shape(), stored.format());
  if (same.ok() && stored.is_contiguous()) return same;
  return Layout::FromMap(dtype, stored.map(), stored.format(), stored.owns_padding());
}

absl::StatusOr<std::vector<Target>> ChooseTargets(const Archive& input,
                                                  const Arguments& arguments) {
  TFMT_ASSIGN_OR_RETURN(auto formats,
                        Rules<Format>::Parse("--format", arguments.format_rules, ParseFormat));
  TFMT_ASSIGN_OR_RETURN(auto dtypes,
                        Rules<Retyping>::Parse("--dtype", arguments.dtype_rules, ParseRetyping));
  std::vector<Target> targets;
  int64_t rounded = 0;
  for (const std::string& name : input.names()) {
    const StoredTensor stored = *input.Describe(name);
    const Layout& layout = stored.layout;
    const bool real = IsFloat(layout.dtype()) || stored.quantized;
    const Retyping* retyping = dtypes.Find(name, [&](const Retyping& rule) {
      // Biases and norms gain nothing from scales along an axis.
      const bool along_axis = rule.quantize && rule.quantize->axis;
      return input.names().size() == 1 || (real && (!along_axis || layout.rank() > 1));
    });
    const DType dtype = retyping != nullptr ? retyping->dtype : layout.dtype();
    const Format* format = formats.Find(name, [&](Format rule) {
      return rule->rank() ? rule->rank() == layout.rank()
                          : Layout::Create(dtype, layout.shape(), rule).ok();
    });
    const std::string tensor = Cat("tensor ", Quoted(name));
    TFMT_ASSIGN_OR_RETURN(Layout target, Within(tensor, TargetLayout(layout, format, dtype)));
    if (format != nullptr && HasSafetensorsExtension(arguments.output) &&
        !target.SameStructure(*Layout::Create(dtype, layout.shape()))) {
      return Invalid(tensor, ": safetensors holds only row-major tensors, not ", format->name(),
                     "; write a .tfmt file");
    }
    targets.push_back({std::move(target), retyping != nullptr ? retyping->quantize : std::nullopt});
    rounded += IsFloat(layout.dtype()) && !IsFloat(dtype) && !targets.back().quantize ? 1 : 0;
  }
  TFMT_RETURN_IF_ERROR(formats.CheckAllUsed(input.names(), "the tensors of the format's rank"));
  TFMT_RETURN_IF_ERROR(dtypes.CheckAllUsed(input.names(), "the floating-point tensors"));
  if (rounded > 0) {
    PrintNote(Cat("rounding ", CountText(rounded, "tensor"), " to whole numbers with no scale; to ",
                  "quantize, write the dtype as in 's8(per=axis)'"));
  }
  return targets;
}

absl::StatusOr<Tensor> Produce(const Archive& input, const std::string& name,
                               const Target& target) {
  TFMT_ASSIGN_OR_RETURN(const Tensor source, input.Get(name));
  const Layout& layout = target.layout;
  return Within(Cat("tensor ", Quoted(name)),
                target.quantize
                    ? Quantize(source, layout.format(), layout.dtype(), *target.quantize)
                    : To(source, layout));
}

absl::Status WriteConverted(const Archive& input, const std::vector<Target>& targets,
                            const std::string& path) {
  const std::vector<std::string>& names = input.names();
  Progress progress("converting", TotalBytes(input));
  const auto produce = [&](size_t i) {
    progress.Advance(input.Describe(names[i])->size_bytes);
    return Produce(input, names[i], targets[i]);
  };
  if (HasSafetensorsExtension(path)) {
    std::vector<std::pair<std::string, Layout>> declared;
    for (size_t i = 0; i < names.size(); ++i) declared.emplace_back(names[i], targets[i].layout);
    return WriteSafetensors(path, declared, input.metadata(), produce);
  }
  TFMT_ASSIGN_OR_RETURN(ArchiveWriter writer, ArchiveWriter::Create(path, input.metadata()));
  for (size_t i = 0; i < names.size(); ++i) {
    TFMT_ASSIGN_OR_RETURN(const Tensor tensor, produce(i));
    TFMT_RETURN_IF_ERROR(writer.Add(names[i], tensor));
    if (targets[i].quantize || tensor.dtype() != input.Describe(names[i])->layout.dtype()) continue;
    TFMT_ASSIGN_OR_RETURN(const std::vector<std::string> keys, input.OpaqueKeys(names[i]));
    for (const std::string& key : keys) {
      TFMT_ASSIGN_OR_RETURN(const Storage bytes, input.GetOpaque(names[i], key));
      TFMT_RETURN_IF_ERROR(writer.AddOpaque(names[i], key, bytes));
    }
  }
  return writer.Commit();
}

}  // namespace

absl::Status Convert(const Arguments& arguments) {
  TFMT_ASSIGN_OR_RETURN(const Archive input, Archive::Open(arguments.input));
  TFMT_ASSIGN_OR_RETURN(const std::vector<Target> targets, ChooseTargets(input, arguments));
  TFMT_RETURN_IF_ERROR(WriteConverted(input, targets, arguments.output));
  return ReportWritten(arguments.output, arguments.json);
}

}  // namespace tfmt::cli
