// MLX. Its config has the settings of most layers, and a member for each layer that differs.

#include <algorithm>

#include "io/foreign/folder/methods/method.h"

namespace tfmt {
namespace {

absl::Status CheckMlxKeys(const RawArrays& arrays, const Config& config) {
  constexpr std::string_view kKeys = "bits group_size mode=affine|mxfp4";
  Config shared;
  for (const auto& [key, json] : config.members()) {
    // mlx-lm also lists modules that have no weights in the file, such as a tied lm_head.
    const bool is_module = arrays.Has(Cat(key, kWeightSuffix)) || key == "lm_head" ||
                           key.find('.') != std::string::npos;
    if (!is_module) {
      shared.Set(key, json);
    } else if (json != "true") {
      TFMT_RETURN_IF_ERROR(CheckKeysOf(config, key, kKeys));
    }
  }
  return CheckKeys(shared, kKeys);
}

FoundLayer MlxLayer(const RawArrays& arrays, const Config& config, const std::string& stem) {
  const std::string name = Cat(stem, kWeightSuffix);
  if (config.Flag(stem) == false)
    return Invalid(Quoted(name), " has scales, but the config says that it is not quantized");
  const Config exception = config.Object(stem);
  const Config& own = exception.empty() ? config : exception;
  if (own.Text("mode") == "mxfp4") {
    if (own.Integer("bits").value_or(4) != 4 || own.Integer("group_size").value_or(32) != 32)
      return Invalid("MLX's mxfp4 must have 4 bits and a group_size of 32");
    return Mxfp4Layer(arrays, name, name, stem + ".scales");
  }
  TFMT_ASSIGN_OR_RETURN(const Layout* codes, arrays.Get(name, 2));
  TFMT_ASSIGN_OR_RETURN(const Layout* scales, arrays.Get(stem + ".scales", 2));
  const int64_t bits = std::max<int64_t>(own.Integer("bits").value_or(4), 1);
  Dims shape(codes->shape().begin(), codes->shape().end());
  shape.back() = shape.back() * 32 / bits;
  return Layer{name,
               "mlx",
               {{"bits", Cat(bits)},
                {"group_size", Cat(own.Integer("group_size").value_or(64))},
                {"scale_dtype", Cat(scales->dtype())}},
               shape,
               {name, stem + ".scales", stem + ".biases"}};
}

FoundLayers MlxLayers(const RawArrays& arrays, const Config& config) {
  return EachLayer(arrays, ".scales",
                   [&](const std::string& stem) { return MlxLayer(arrays, config, stem); });
}

}  // namespace

Method MlxMethod() { return {CheckMlxKeys, MlxLayers}; }

}  // namespace tfmt
