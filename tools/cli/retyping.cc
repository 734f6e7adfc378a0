#include "cli/retyping.h"

#include "core/quantization.h"
#include "core/status.h"
#include "formats/builtin.h"
#include "formats/parse.h"

namespace tfmt::cli {
namespace {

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
    options.scale = ScaleRule::kAsymmetric;
  } else if (scale == "power_of_two") {
    options.scale = ScaleRule::kPowerOfTwo;
  } else if (scale != "symmetric") {
    return Invalid("scale is symmetric, asymmetric or power_of_two, not ", Quoted(scale));
  }
  return options;
}

}  // namespace

absl::StatusOr<Retyping> ParseRetyping(std::string_view text) {
  if (text.find('(') == std::string_view::npos) {
    TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(text));
    return Retyping{dtype};
  }
  TFMT_ASSIGN_OR_RETURN(const Call call, ParseCall(text));
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(call.name));
  TFMT_ASSIGN_OR_RETURN(const QuantizeOptions options, ParseQuantizeOptions(call));
  TFMT_RETURN_IF_ERROR(CheckQuantizable(dtype, options.scale == ScaleRule::kAsymmetric));
  return Retyping{dtype, options};
}

}  // namespace tfmt::cli
