// The NF4 of bitsandbytes. Each layer has an array that holds its settings as JSON.

#include <algorithm>

#include "absl/strings/numbers.h"
#include "base/arithmetic.h"
#include "encoding/built_in/kinds.h"
#include "io/foreign/folder/methods/method.h"

namespace tfmt {
namespace {

constexpr char kNf4State[] = ".quant_state.bitsandbytes__nf4";

absl::Status CheckBitsAndBytesKeys(const RawArrays& /*arrays*/, const Config& config) {
  return CheckKeys(config,
                   "quant_method load_in_4bit _load_in_4bit load_in_8bit= _load_in_8bit= "
                   "bnb_4bit_quant_type=nf4 bnb_4bit_compute_dtype bnb_4bit_quant_storage "
                   "bnb_4bit_use_double_quant llm_int8_threshold llm_int8_skip_modules "
                   "llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight");
}

// bitsandbytes may quantize the scales again. They are decoded here as it does, in f32.
absl::StatusOr<ArrayLoader> NestedScales(const RawArrays& arrays, const std::string& name,
                                         const Config& state, int64_t count) {
  TFMT_ASSIGN_OR_RETURN(const Layout* codes, arrays.Get(name + ".absmax"));
  TFMT_ASSIGN_OR_RETURN(const auto table, arrays.Floats(name + ".nested_quant_map"));
  TFMT_ASSIGN_OR_RETURN(const Layout* scales, arrays.Get(name + ".nested_absmax"));
  const int64_t group = state.Integer("nested_blocksize").value_or(0);
  double offset = 0;
  if (codes->dtype() != DType::kU8 || codes->element_count() != count || table.size() != 256 ||
      group < 1 || group > kMaxElements || scales->element_count() != CeilDiv(count, group) ||
      !absl::SimpleAtod(std::string(state.Json("nested_offset")), &offset)) {
    return Invalid("its nested scales do not fit its quant_state");
  }
  return [=, load_codes = arrays.Loader(name + ".absmax"), layout = *scales,
          load_scales = arrays.Loader(name + ".nested_absmax")]() -> absl::StatusOr<Storage> {
    TFMT_ASSIGN_OR_RETURN(const Storage bytes, load_codes());
    TFMT_ASSIGN_OR_RETURN(const auto factors, LoadFloats(load_scales, layout));
    TFMT_ASSIGN_OR_RETURN(Storage result, Storage::Allocate(count * int64_t{sizeof(float)}));
    auto* values = reinterpret_cast<float*>(result.data);
    // Two loops, so that the product is rounded before the sum.
    for (int64_t i = 0; i < count; ++i)
      values[i] = table[static_cast<uint8_t>(bytes.data[i])] * factors[i / group];
    for (int64_t i = 0; i < count; ++i) values[i] += static_cast<float>(offset);
    return result;
  };
}

FoundLayer Nf4Layer(const RawArrays& arrays, const std::string& name) {
  TFMT_ASSIGN_OR_RETURN(const std::string json, arrays.Text(name + kNf4State));
  TFMT_ASSIGN_OR_RETURN(const Config state, Config::Parse(json));
  TFMT_RETURN_IF_ERROR(CheckKeys(
      state, "quant_type=nf4 blocksize dtype shape nested_blocksize nested_dtype nested_offset"));
  TFMT_ASSIGN_OR_RETURN(const Dims shape, ParseDims(state.Json("shape")));
  TFMT_ASSIGN_OR_RETURN(const auto table, arrays.Floats(name + ".quant_map"));
  if (table != EncodingOf(*BuiltInEncoding("nf4"))->tables[0].values)
    return Invalid("its quant_map is not that of NF4");
  const int64_t group = std::clamp<int64_t>(state.Integer("blocksize").value_or(64), 1, 1 << 20);
  Layer layer = {
      name,
      "nf4",
      {{"group_size", Cat(group)}},
      shape,
      {name, name + ".absmax"},
      {name + kNf4State, name + ".quant_map", name + ".nested_absmax", name + ".nested_quant_map"}};
  if (!arrays.Has(name + ".nested_absmax")) return layer;
  TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(DType::kU8, shape));
  TFMT_ASSIGN_OR_RETURN(layer.computed[1],
                        NestedScales(arrays, name, state, CeilDiv(plain.element_count(), group)));
  return layer;
}

FoundLayers Nf4Layers(const RawArrays& arrays, const Config& /*config*/) {
  return EachLayer(arrays, kNf4State, [&](const std::string& name) {
    return Within(Quoted(name), Nf4Layer(arrays, name));
  });
}

}  // namespace

Method BitsAndBytesMethod() { return {CheckBitsAndBytesKeys, Nf4Layers}; }

}  // namespace tfmt
