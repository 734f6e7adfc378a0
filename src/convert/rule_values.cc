#include "convert/rule_values.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "convert/mixes/presets.h"
#include "tensor/quantization.h"
#include "tfmt/convert.h"

namespace tfmt {
namespace {

bool IsKeep(std::string_view text) { return LowerCase(Trim(text)) == "keep"; }

absl::StatusOr<QuantizeOptions> ParseQuantizeOptions(const NameWithParams& call) {
  const FormatParams& params = call.params;
  TFMT_RETURN_IF_ERROR(
      CheckParamNames(call.name, params, {"axis", "group_size", "scale", "scale_dtype"}));
  QuantizeOptions options;
  if (params.contains("axis")) {
    TFMT_ASSIGN_OR_RETURN(options.axis,
                          IntegerParam(call.name, params, "axis", -kMaxRank, kMaxRank - 1));
  }
  if (params.contains("group_size")) {
    TFMT_ASSIGN_OR_RETURN(options.group_size,
                          IntegerParam(call.name, params, "group_size", 1, 1 << 30));
  }
  if (params.contains("scale_dtype")) {
    TFMT_ASSIGN_OR_RETURN(options.scale_dtype, ParseDType(params.at("scale_dtype")));
    TFMT_RETURN_IF_ERROR(CheckScaleDType(options.scale_dtype));
  }
  const std::string scale = params.contains("scale") ? LowerCase(params.at("scale")) : "symmetric";
  if (scale == "asymmetric") {
    options.scale = ScaleRule::kAsymmetric;
  } else if (scale == "power_of_two") {
    options.scale = ScaleRule::kPowerOfTwo;
  } else if (scale != "symmetric") {
    return Invalid("scale must be symmetric, asymmetric or power_of_two, not ", Quoted(scale));
  }
  return options;
}

}  // namespace

Rule Rule::Parse(std::string_view text) {
  // The '=' of a glob comes before the brackets that end the value.
  size_t end = text.size();
  if (Trim(text).ends_with(')')) {
    end = text.rfind(')');
    for (int depth = 1; depth > 0 && end > 0;) {
      --end;
      depth += text[end] == ')' ? 1 : text[end] == '(' ? -1 : 0;
    }
  }
  const size_t equals = text.substr(0, end).rfind('=');
  const bool unclosed = std::count(text.begin(), text.end(), '(') > 0 && end == text.size() &&
                        text.find(')') == std::string_view::npos;
  if (equals == std::string_view::npos || unclosed) return {std::nullopt, std::string(text)};
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

absl::StatusOr<DTypeRule> ParseDTypeRule(std::string_view text) {
  if (IsKeep(text)) return DTypeRule{};
  if (!ParseDType(text).ok() && ParseFormat(text).value_or(Format()).is_encoded())
    return Invalid("that is an encoding and not a dtype; give it as the format (--format)");
  if (text.find('(') == std::string_view::npos) {
    TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(text));
    return DTypeRule{dtype};
  }
  TFMT_ASSIGN_OR_RETURN(const NameWithParams call, ParseNameWithParams(text));
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(call.name));
  TFMT_ASSIGN_OR_RETURN(const QuantizeOptions options, ParseQuantizeOptions(call));
  TFMT_RETURN_IF_ERROR(CheckQuantizable(dtype, options.scale == ScaleRule::kAsymmetric));
  return DTypeRule{dtype, options};
}

absl::StatusOr<FormatRule> ParseFormatRule(std::string_view text) {
  return IsKeep(text) ? FormatRule() : ParseVariantRule(text);
}

absl::StatusOr<FormatRule> ParseVariantRule(std::string_view text) {
  const absl::StatusOr<Format> format = ParseFormat(text);
  if (format.ok())
    return FormatRule{*format, ParseNameWithParams(text).value_or(NameWithParams()).params};
  if (ParseDType(Trim(text)).ok())
    return Invalid("that is a dtype and not a format; give it as the dtype (--dtype)");
  const Preset* preset = Preset::Find(text);
  if (preset == nullptr) return format.status();
  return Invalid("that is not one type, but llama.cpp's name for a mix of types; give it as the ",
                 "mix (--mix ", preset->name, ")");
}

absl::StatusOr<int64_t> ParseSize(std::string_view text) {
  const std::string lower = LowerCase(Trim(text));
  const size_t digits = std::min(lower.find_first_not_of("0123456789."), lower.size());
  std::string unit(Trim(std::string_view(lower).substr(digits)));
  if (unit.ends_with('b')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit[1] == 'i';
  const size_t power = unit.empty() ? 0 : std::string_view(" kmgt").find(unit[0]);
  double size = 0;
  if (absl::SimpleAtod(lower.substr(0, digits), &size) && power != std::string_view::npos &&
      (unit.size() < 2 || binary)) {
    size *= std::pow(binary ? 1024 : 1000, power);
    // The product may fall just short of the whole number that is meant.
    if (size < 1e18) return static_cast<int64_t>(size + 1e-3);
  }
  return AsUsageError(Invalid(Quoted(text), " is not a size, such as 500MB or 2GiB"));
}

}  // namespace tfmt
