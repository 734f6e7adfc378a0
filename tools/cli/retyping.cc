#include "cli/retyping.h"

#include "core/quantization.h"
#include "core/status.h"
#include "formats/builtin.h"

namespace tfmt::cli {
namespace {

absl::StatusOr<QuantizeOptions> ParseQuantizeOptions(const NameWithParams& call) {
  const FormatParams& params = call.params;
  TFMT_RETURN_IF_ERROR(CheckParamNames(call.name, params, {"axis", "group_size", "scale"}));
  QuantizeOptions options;
  if (params.contains("axis")) {
    TFMT_ASSIGN_OR_RETURN(options.axis,
                          IntegerParam(call.name, params, "axis", -kMaxRank, kMaxRank - 1));
  }
  if (params.contains("group_size")) {
    TFMT_ASSIGN_OR_RETURN(options.group_size,
                          IntegerParam(call.name, params, "group_size", 1, 1 << 30));
  }
  const std::string scale = params.contains("scale") ? LowerCase(params.at("scale")) : "symmetric";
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
  TFMT_ASSIGN_OR_RETURN(const NameWithParams call, ParseNameWithParams(text));
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(call.name));
  TFMT_ASSIGN_OR_RETURN(const QuantizeOptions options, ParseQuantizeOptions(call));
  TFMT_RETURN_IF_ERROR(CheckQuantizable(dtype, options.scale == ScaleRule::kAsymmetric));
  return Retyping{dtype, options};
}

}  // namespace tfmt::cli
