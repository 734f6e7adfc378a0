#include "io/foreign/folder/layers.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "core/arithmetic.h"
#include "core/encoding/encoding.h"
#include "formats/encoded/kinds.h"
#include "io/foreign/folder/folder.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

// Each method's function is given the name of an array without its suffix. Sizes come from the
// arrays wherever those tell them, since configs list exceptions in many ways.
using FoundLayer = absl::StatusOr<std::optional<Layer>>;

Dims ShapeOf(const Layout* array) { return {array->shape().begin(), array->shape().end()}; }

template <typename T>
absl::StatusOr<std::vector<T>> ReadNumbers(const ArrayLoader& load, const Layout& layout,
                                           DType as) {
  TFMT_ASSIGN_OR_RETURN(const Storage bytes, load());
  TFMT_ASSIGN_OR_RETURN(const Tensor stored, Tensor::Wrap(layout, bytes));
  TFMT_ASSIGN_OR_RETURN(const Layout wanted, Layout::Create(as, layout.shape()));
  std::vector<T> numbers(layout.element_count());
  TFMT_ASSIGN_OR_RETURN(const Tensor result,
                        Tensor::Wrap(wanted, Storage::Borrow(numbers.data(), wanted.size_bytes())));
  TFMT_RETURN_IF_ERROR(Reorder(stored, result));
  return numbers;
}

template <typename T>
absl::StatusOr<std::vector<T>> ReadSmallArray(const RawArrays& arrays, const std::string& name,
                                              DType as) {
  constexpr int64_t kMostElements = 1 << 22;
  TFMT_ASSIGN_OR_RETURN(const Layout* layout, arrays.Get(name));
  TFMT_RETURN_IF_ERROR(CheckLimit(layout->element_count(), kMostElements, "elements"));
  return ReadNumbers<T>(arrays.Loader(name), *layout, as);
}

// The size of the groups, if `extent` has `count` of them. `stated` is what the config says.
std::string GroupSize(int64_t extent, int64_t count, std::optional<int64_t> stated) {
  if (stated > 0 && CeilDiv(extent, *stated) == count) return Cat(*stated);
  return count == 1 ? "-1" : Cat(extent / count);
}

// Whether the array `name` puts the columns in groups other than runs of neighbours.
absl::StatusOr<bool> IsReordered(const RawArrays& arrays, const std::string& name,
                                 const std::string& group_size) {
  if (!arrays.Has(name)) return false;
  TFMT_ASSIGN_OR_RETURN(const auto groups, ReadSmallArray<int64_t>(arrays, name, DType::kS64));
  const int64_t size = *ParseInteger(group_size);
  for (int64_t i = 0; i < std::ssize(groups); ++i) {
    if (groups[i] != (size > 0 ? i / size : 0)) return true;
  }
  return false;
}

// GPTQ and AWQ have arrays of the same names. They pack the codes along different axes.
FoundLayer QweightLayer(const RawArrays& arrays, const Config& config, const std::string& stem,
                        bool is_awq) {
  Layer layer = {Cat(stem, kWeightSuffix),
                 is_awq ? "awq" : "gptq",
                 {},
                 {},
                 {stem + ".qweight", stem + ".qzeros", stem + ".scales"}};
  TFMT_ASSIGN_OR_RETURN(const Layout* codes, arrays.Get(layer.planes[0], 2));
  TFMT_ASSIGN_OR_RETURN(const Layout* zeros, arrays.Get(layer.planes[1], 2));
  TFMT_ASSIGN_OR_RETURN(const Layout* scales, arrays.Get(layer.planes[2], 2));
  const int64_t rows = scales->shape()[1];
  const int64_t bits = std::max<int64_t>(zeros->shape()[1] * 32 / rows, 1);
  layer.shape = {rows, is_awq ? codes->shape()[0] : codes->shape()[0] * 32 / bits};
  layer.params = {
      {"bits", Cat(bits)},
      {"group_size", GroupSize(layer.shape[1], scales->shape()[0], config.Integer("group_size"))},
      {"scale_dtype", Cat(scales->dtype())}};
  return layer;
}

FoundLayer GptqLayer(const RawArrays& arrays, const Config& config, const std::string& stem) {
  std::string format = config.Text("checkpoint_format");
  if (format.empty()) format = config.Text("format");
  if (config.Flag("is_marlin_format") == true) format = "marlin";
  if (!format.empty() && format != "gptq" && format != "gptq_v2")
    return Invalid("tfmt does not know GPTQ's format ", Quoted(format));
  TFMT_ASSIGN_OR_RETURN(std::optional<Layer> layer, QweightLayer(arrays, config, stem, false));
  const std::string groups = stem + ".g_idx";
  TFMT_ASSIGN_OR_RETURN(const bool reordered,
                        IsReordered(arrays, groups, layer->params["group_size"]));
  (reordered ? layer->planes : layer->implied).push_back(groups);
  layer->params.insert({{"act_order", reordered ? "true" : "false"},
                        {"version", format == "gptq_v2" ? "2" : "1"},
                        {"symmetric", config.Flag("sym").value_or(true) ? "true" : "false"}});
  return layer;
}

FoundLayer AwqLayer(const RawArrays& arrays, const Config& config, const std::string& stem) {
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    const std::string version = config.Text(key);
    if (!version.empty() && version != "gemm" && version != "awq")
      return Invalid("tfmt knows AWQ's version 'gemm', not ", Quoted(version));
  }
  return QweightLayer(arrays, config, stem, true);
}

// Each byte of `codes` has two values, and each 32 values have a scale.
FoundLayer Mxfp4Layer(const RawArrays& arrays, const std::string& stem, const std::string& codes,
                      const std::string& scales) {
  TFMT_ASSIGN_OR_RETURN(const Layout* layout, arrays.Get(scales, 1));
  Dims shape = ShapeOf(layout);
  shape.back() *= 32;
  return Layer{Cat(stem, kWeightSuffix), "mxfp4_planes", {}, shape, {codes, scales}};
}

FoundLayer GptOssLayer(const RawArrays& arrays, const Config& /*config*/, const std::string& stem) {
  if (!stem.ends_with('_') && !stem.ends_with('.')) return std::nullopt;
  return Mxfp4Layer(arrays, stem.substr(0, stem.size() - 1), stem + "blocks", stem + "scales");
}

FoundLayer Fp8Layer(const RawArrays& arrays, const Config& config, const std::string& stem) {
  const std::string name = Cat(stem, kWeightSuffix);
  const std::string scale = name + (arrays.Has(name + "_scale_inv") ? "_scale_inv" : "_scale");
  if (!arrays.Has(scale)) return std::nullopt;
  if (arrays.Has(name + "_zero_point")) return Invalid("tfmt knows no FP8 with zero points");
  TFMT_ASSIGN_OR_RETURN(const Layout* codes, arrays.Get(name, 2));
  TFMT_ASSIGN_OR_RETURN(const Layout* scales, arrays.Get(scale));
  Dims counts = ShapeOf(scales);
  counts.resize(std::max(scales->rank(), 2), 1);
  const std::string stated = absl::StrReplaceAll(std::string(config.Json("weight_block_size")),
                                                 {{"\n", ""}, {"\r", ""}, {"\t", ""}});
  Dims block = ParseDims(stated).value_or(Dims());
  block.resize(2, 128);
  const auto size = [&](int axis) {
    return GroupSize(codes->shape().end()[axis - 2], counts.end()[axis - 2], block[axis]);
  };
  return Layer{name,
               "fp8_blocks",
               {{"rows", size(0)}, {"columns", size(1)}, {"scale_dtype", Cat(scales->dtype())}},
               ShapeOf(codes),
               {name, scale}};
}

FoundLayer CompressedLayer(const RawArrays& arrays, const Config& config, const std::string& stem) {
  if (!config.Object("transform_config").empty())
    return Invalid("its weights are transformed, which tfmt cannot undo");
  const std::string name = Cat(stem, kWeightSuffix);
  const Config groups = config.Object("config_groups");
  std::vector<Config> schemes;
  for (const auto& [key, json] : groups.members())
    schemes.push_back(groups.Object(key).Object("weights"));
  if (!arrays.Has(name + "_packed")) {
    Config blocks;
    for (const Config& scheme : schemes) {
      if (scheme.Text("strategy") == "block")
        blocks.Set("weight_block_size", std::string(scheme.Json("block_structure")));
    }
    return Fp8Layer(arrays, blocks, stem);
  }
  TFMT_ASSIGN_OR_RETURN(const Layout* codes, arrays.Get(name + "_packed", 2));
  if (codes->dtype() == DType::kU8)
    return Mxfp4Layer(arrays, stem, name + "_packed", name + "_scale");
  TFMT_ASSIGN_OR_RETURN(const Layout* scales, arrays.Get(name + "_scale", 2));
  TFMT_ASSIGN_OR_RETURN(const auto shape,
                        ReadSmallArray<int64_t>(arrays, name + "_shape", DType::kS64));
  TFMT_RETURN_IF_ERROR(Layout::Create(DType::kU8, shape).status());
  const auto scheme = std::find_if(schemes.begin(), schemes.end(), [&](const Config& each) {
    const int64_t bits = std::clamp<int64_t>(each.Integer("num_bits").value_or(0), 0, 32);
    return CeilDiv(shape.back() * bits, 32) == codes->shape().back();
  });
  if (scheme == schemes.end())
    return Invalid(
        "no group in the config has a number of bits that fits the shape of its packed weights");
  const bool has_zeros = arrays.Has(name + "_zero_point");
  Layer layer = {name,
                 "compressed_tensors",
                 {{"bits", Cat(*scheme->Integer("num_bits"))},
                  {"group_size",
                   GroupSize(shape.back(), scales->shape().back(), scheme->Integer("group_size"))},
                  {"scale_dtype", Cat(scales->dtype())},
                  {"zero_points", has_zeros ? "packed" : "none"}},
                 Dims(shape.begin(), shape.end()),
                 {name + "_packed", name + "_scale"},
                 {name + "_shape", name + "_g_idx"}};
  if (has_zeros) layer.planes.push_back(name + "_zero_point");
  TFMT_ASSIGN_OR_RETURN(const bool reordered,
                        IsReordered(arrays, name + "_g_idx", layer.params["group_size"]));
  if (reordered) return Invalid("tfmt does not know compressed-tensors with a weight_g_idx");
  return layer;
}

FoundLayer MlxLayer(const RawArrays& arrays, const Config& config, const std::string& stem) {
  const std::string name = Cat(stem, kWeightSuffix);
  const Config exception = config.Object(stem);
  const Config& own = exception.empty() ? config : exception;
  if (own.Text("mode") == "mxfp4") return Mxfp4Layer(arrays, stem, name, stem + ".scales");
  if (!own.Text("mode").empty() && own.Text("mode") != "affine")
    return Invalid("tfmt does not know MLX's mode ", Quoted(own.Text("mode")));
  TFMT_ASSIGN_OR_RETURN(const Layout* codes, arrays.Get(name, 2));
  TFMT_ASSIGN_OR_RETURN(const Layout* scales, arrays.Get(stem + ".scales", 2));
  const int64_t bits = std::max<int64_t>(own.Integer("bits").value_or(4), 1);
  Dims shape = ShapeOf(codes);
  shape.back() = shape.back() * 32 / bits;
  return Layer{name,
               "mlx",
               {{"bits", Cat(bits)},
                {"group_size", Cat(own.Integer("group_size").value_or(64))},
                {"scale_dtype", Cat(scales->dtype())}},
               shape,
               {name, stem + ".scales", stem + ".biases"}};
}

// bitsandbytes may quantize the scales again. They are decoded here as it does, in f32.
absl::StatusOr<ArrayLoader> NestedScales(const RawArrays& arrays, const std::string& name,
                                         const Config& state, int64_t count) {
  TFMT_ASSIGN_OR_RETURN(const Layout* codes, arrays.Get(name + ".absmax"));
  TFMT_ASSIGN_OR_RETURN(const auto table,
                        ReadSmallArray<float>(arrays, name + ".nested_quant_map", DType::kF32));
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
    TFMT_ASSIGN_OR_RETURN(const auto factors, ReadNumbers<float>(load_scales, layout, DType::kF32));
    TFMT_ASSIGN_OR_RETURN(Storage result, Storage::Allocate(count * int64_t{sizeof(float)}));
    auto* values = reinterpret_cast<float*>(result.data);
    // Two loops, so that the product is rounded before the sum.
    for (int64_t i = 0; i < count; ++i)
      values[i] = table[static_cast<uint8_t>(bytes.data[i])] * factors[i / group];
    for (int64_t i = 0; i < count; ++i) values[i] += static_cast<float>(offset);
    return result;
  };
}

constexpr char kNf4State[] = ".quant_state.bitsandbytes__nf4";

FoundLayer Nf4Layer(const RawArrays& arrays, const Config& /*config*/, const std::string& name) {
  TFMT_ASSIGN_OR_RETURN(const auto json,
                        ReadSmallArray<char>(arrays, name + kNf4State, DType::kU8));
  TFMT_ASSIGN_OR_RETURN(const Config state, Config::Parse({json.data(), json.size()}));
  TFMT_ASSIGN_OR_RETURN(const Dims shape, ParseDims(state.Json("shape")));
  TFMT_ASSIGN_OR_RETURN(const auto table,
                        ReadSmallArray<float>(arrays, name + ".quant_map", DType::kF32));
  if (table != EncodingOf(*BuiltInEncoding("nf4"))->tables[0].values)
    return Invalid("its quant_map is not that of NF4");
  TFMT_RETURN_IF_ERROR(arrays.Get(name).status());
  const int64_t group = std::clamp<int64_t>(state.Integer("blocksize").value_or(64), 1, 1 << 20);
  Layer layer = {
      name,
      "nf4",
      {{"group_size", Cat(group)}},
      shape,
      {name},
      {name + kNf4State, name + ".quant_map", name + ".nested_absmax", name + ".nested_quant_map"}};
  const bool nested = arrays.Has(name + ".nested_absmax");
  (nested ? layer.implied : layer.planes).push_back(name + ".absmax");
  if (!nested) return layer;
  TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(DType::kU8, shape));
  TFMT_ASSIGN_OR_RETURN(layer.last_plane,
                        NestedScales(arrays, name, state, CeilDiv(plain.element_count(), group)));
  return layer;
}

struct Method {
  std::string_view name;                   // The config's quant_method. MLX writes none.
  std::vector<std::string_view> suffixes;  // Each layer has one array whose name ends so.
  FoundLayer (*find)(const RawArrays&, const Config&, const std::string& stem);
};

}  // namespace

RawArrays::RawArrays(const Catalog& catalog) : catalog_(catalog) {
  for (size_t i = 0; i < catalog.names.size(); ++i) numbers_.emplace(catalog.names[i], i);
}

absl::StatusOr<const Layout*> RawArrays::Get(std::string_view name, int least_rank) const {
  if (!Has(name)) return Invalid("the array ", Quoted(name), " is missing");
  const Catalog::Entry& entry = catalog_.entries[numbers_.at(name)];
  const Layout* layout = entry.variants[0].layout.get();
  if (layout->rank() >= least_rank && layout->element_count() > 0 && !entry.attributes().unknown)
    return layout;
  return Invalid("the array ", Quoted(name), " cannot be ", layout->dtype(), " ", layout->shape());
}

const Catalog::Payload& RawArrays::PayloadOf(std::string_view name) const {
  return catalog_.payloads[numbers_.at(name)];
}

ArrayLoader RawArrays::Loader(std::string_view name) const {
  const Catalog::Payload& payload = PayloadOf(name);
  return [source = catalog_.sources[payload.source], offset = payload.offset, size = payload.size] {
    return source->pristine().Read(offset, size);
  };
}

bool IsRawQuantizedArray(std::string_view name) {
  constexpr std::string_view kEnds[] = {
      ".qweight", ".weight_packed", ".weight_scale", ".weight_scale_inv",
      ".scales",  "_blocks",        ".absmax"};
  return std::any_of(std::begin(kEnds), std::end(kEnds),
                     [&](auto end) { return name.ends_with(end); });
}

absl::StatusOr<std::vector<Layer>> FindLayers(const RawArrays& arrays, const Config& quantization) {
  const Method methods[] = {{"gptq", {".qweight"}, GptqLayer},
                            {"awq", {".qweight"}, AwqLayer},
                            {"compressed-tensors", {".weight_packed", ".weight"}, CompressedLayer},
                            {"fp8", {".weight"}, Fp8Layer},
                            {"mxfp4", {"blocks"}, GptOssLayer},
                            {"bitsandbytes", {kNf4State}, Nf4Layer},
                            {"", {".scales"}, MlxLayer}};
  const std::string name = quantization.Text("quant_method");
  const Method* method = std::find_if(std::begin(methods), std::end(methods),
                                      [&](const Method& each) { return each.name == name; });
  if (method == std::end(methods) || (name.empty() && !quantization.Integer("bits")))
    return Invalid("tfmt does not know the quant_method ", Quoted(name));
  std::vector<Layer> layers;
  for (const std::string& array : arrays.names()) {
    for (const std::string_view suffix : method->suffixes) {
      if (!array.ends_with(suffix)) continue;
      const std::string stem = array.substr(0, array.size() - suffix.size());
      TFMT_ASSIGN_OR_RETURN(std::optional<Layer> layer,
                            Within(Quoted(stem), method->find(arrays, quantization, stem)));
      if (!layer) continue;
      TFMT_RETURN_IF_ERROR(arrays.Get(layer->planes[0]).status());
      layers.push_back(*std::move(layer));
    }
  }
  if (layers.empty()) return Invalid("no layer has arrays that tfmt knows for this quant_method");
  return layers;
}

}  // namespace tfmt
