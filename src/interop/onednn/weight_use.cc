#include "interop/onednn/weight_use.h"

#include "base/status.h"

namespace tfmt::onednn {
namespace {

absl::Status CheckKeys(Problem::Kind kind, const NameWithParams& call) {
  if (kind == Problem::Kind::kMatMul)
    return CheckParamNames(call.name, call.params, {"rows", "source"});
  if (kind == Problem::Kind::kInnerProduct) {
    return CheckParamNames(call.name, call.params, {"batch", "source"});
  }
  TFMT_RETURN_IF_ERROR(
      CheckParamNames(call.name, call.params,
                      {"size", "batch", "stride", "padding", "dilation", "groups", "source"}));
  if (call.params.empty() || call.params.contains("size")) return absl::OkStatus();
  return Invalid("conv needs the size of its input, as in conv(size=56x56,padding=1)");
}

absl::Status SetParameter(const NameWithParams& call, const std::string& key, Problem& problem) {
  const std::string& value = call.params.at(key);
  if (key == "source") {
    TFMT_ASSIGN_OR_RETURN(problem.source_dtype, ParseDType(value));
  } else if (key == "batch" || key == "rows" || key == "groups") {
    TFMT_ASSIGN_OR_RETURN(key == "groups" ? problem.groups : problem.batch,
                          IntegerParam(call.name, call.params, key, 1, INT32_MAX));
  } else {
    Dims& numbers = key == "size"      ? problem.size
                    : key == "stride"  ? problem.stride
                    : key == "padding" ? problem.padding
                                       : problem.dilation;
    TFMT_ASSIGN_OR_RETURN(numbers, Within(key, ParseDims(value)));
  }
  return absl::OkStatus();
}

}  // namespace

std::string_view KindName(Problem::Kind kind) {
  return kind == Problem::Kind::kConvolution ? "conv"
         : kind == Problem::Kind::kMatMul    ? "matmul"
                                             : "inner_product";
}

absl::StatusOr<WeightUse> ParseWeightUse(std::string_view text) {
  TFMT_ASSIGN_OR_RETURN(const NameWithParams call, ParseNameWithParams(text));
  const std::string name = LowerCase(call.name);
  if (name == "none" && call.params.empty()) return WeightUse{};
  for (const Problem::Kind kind :
       {Problem::Kind::kConvolution, Problem::Kind::kInnerProduct, Problem::Kind::kMatMul}) {
    if (name != KindName(kind) && (kind != Problem::Kind::kConvolution || name != "convolution"))
      continue;
    TFMT_RETURN_IF_ERROR(CheckKeys(kind, call));
    Problem problem = {kind};
    for (const auto& [key, value] : call.params) {
      TFMT_RETURN_IF_ERROR(SetParameter(call, key, problem));
    }
    return WeightUse{problem, !call.params.empty()};
  }
  return Invalid("unknown operation ", Quoted(call.name),
                 "; use conv, inner_product, matmul or none");
}

}  // namespace tfmt::onednn
