#include "interop/onednn/version.h"

#include <oneapi/dnnl/dnnl_debug.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <numeric>

#include "formats/tag.h"

#define TFMT_ONEDNN_SINCE(major, minor) \
  (DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= (major)*100 + (minor))

namespace tfmt::onednn {
namespace {

constexpr auto kInference = dnnl::prop_kind::forward_inference;
constexpr auto kDirect = dnnl::algorithm::convolution_direct;
constexpr auto kTransposed = dnnl::algorithm::deconvolution_direct;

dnnl::normalization_flags NormalizationFlags(bool shifts) {
  using Flags = dnnl::normalization_flags;
  return shifts ? Flags::use_scale | Flags::use_shift : Flags::use_scale;
}

constexpr auto kDataTypes = std::to_array<std::pair<DType, DataType>>({
  {DType::kF32, DataType::f32}, {DType::kF16, DataType::f16}, {DType::kBF16, DataType::bf16},
      {DType::kS32, DataType::s32}, {DType::kS8, DataType::s8}, {DType::kU8, DataType::u8},
#if TFMT_ONEDNN_SINCE(3, 5)
      {DType::kF64, DataType::f64}, {DType::kF8E4M3, DataType::f8_e4m3},
      {DType::kF8E5M2, DataType::f8_e5m2}, {DType::kS4, DataType::s4}, {DType::kU4, DataType::u4},
#endif
});

constexpr auto kIsas = std::to_array<std::pair<std::string_view, dnnl::cpu_isa>>({
  {"sse41", dnnl::cpu_isa::sse41}, {"avx", dnnl::cpu_isa::avx}, {"avx2", dnnl::cpu_isa::avx2},
      {"avx2_vnni", dnnl::cpu_isa::avx2_vnni}, {"avx512_core", dnnl::cpu_isa::avx512_core},
      {"avx512_core_vnni", dnnl::cpu_isa::avx512_core_vnni},
      {"avx512_core_bf16", dnnl::cpu_isa::avx512_core_bf16},
      {"avx512_core_amx", dnnl::cpu_isa::avx512_core_amx},
#if TFMT_ONEDNN_SINCE(3, 1)
      {"avx2_vnni_2", dnnl::cpu_isa::avx2_vnni_2},
      {"avx512_core_fp16", dnnl::cpu_isa::avx512_core_fp16},
      {"avx512_core_amx_fp16", dnnl::cpu_isa::avx512_core_amx_fp16},
#endif
});

#if TFMT_ONEDNN_SINCE(3, 0)

// Equal for tags that a permutation of the axes turns into each other.
std::string TagUpToPermutation(Tag tag) {
  for (Block& block : tag.blocks) {
    const auto place = std::find(tag.order.begin(), tag.order.end(), block.axis);
    block.axis = static_cast<int>(place - tag.order.begin());
  }
  std::iota(tag.order.begin(), tag.order.end(), 0);
  return AbstractName(tag);
}

struct KnownTag {
  dnnl::memory::format_tag value;
  std::vector<int> order;
};

// "aBcd8b" and "ABcd4b8a" give "xxxx8x" and "xxxx4x8x", which no permutation changes.
std::string OutlineOfName(std::string name) {
  std::replace_if(
      name.begin(), name.end(), [](char c) { return c > '9'; }, 'x');
  return name;
}

void AddMeaning(const std::string& name, dnnl::memory::format_tag value,
                std::map<std::string, KnownTag>& known) {
  const absl::StatusOr<Tag> parsed = ParseTag(name);
  if (!parsed.ok()) return;
  // A few tags do not mean what they spell, so ask what they do mean.
  const Desc example(dnnl::memory::dims(parsed->rank(), 1), DataType::u8, value, true);
  if (example.is_zero()) return;
  Dims twice = ReadBlocking(example)->BlockSizes();
  for (int64_t& extent : twice) extent *= 2;
  const Blocking real = *ReadBlocking(Desc({twice.begin(), twice.end()}, DataType::u8, value));
  Tag meant = {parsed->order, real.blocks};
  std::sort(meant.order.begin(), meant.order.end(),
            [&](int a, int b) { return real.strides[a] > real.strides[b]; });
  known.try_emplace(TagUpToPermutation(meant), KnownTag{value, meant.order});
}

// Asking about every tag would add milliseconds to a program's start, so only likely ones are.
const KnownTag* FindRelative(const Tag& tag) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::string, KnownTag>;
  static auto& unasked = *new auto(EnumeratedTags());
  const std::string key = TagUpToPermutation(tag);
  const std::lock_guard lock(mutex);
  for (const std::string& outline : {OutlineOfName(key), std::string()}) {
    if (known.contains(key)) break;
    std::erase_if(unasked, [&](const auto& entry) {
      if (!outline.empty() && OutlineOfName(entry.first) != outline) return false;
      AddMeaning(entry.first, entry.second, known);
      return true;
    });
  }
  const auto found = known.find(key);
  return found == known.end() ? nullptr : &found->second;
}

// An enumerated tag, permuted, over a shape large enough to have the strides, and then cropped.
std::optional<Desc> BuildInOrder(const Blocking& blocking, const std::vector<int>& order) {
  const KnownTag* known = FindRelative({order, blocking.blocks});
  if (known == nullptr) return std::nullopt;
  const Dims block = blocking.BlockSizes();
  dnnl::memory::dims parent(order.size());
  std::vector<int> permutation(order.size());
  bool cropped = false;
  for (size_t i = 0; i < order.size(); ++i) {
    const int axis = order[i];
    const int64_t room =
        i == 0 ? 0 : blocking.strides[order[i - 1]] / std::max<int64_t>(blocking.strides[axis], 1);
    const bool wider = room * block[axis] > blocking.padded[axis] && blocking.dims[axis] > 0;
    parent[known->order[i]] = wider ? room * block[axis] : blocking.dims[axis];
    permutation[known->order[i]] = axis;
    cropped = cropped || wider;
  }
  const Desc whole = Desc(parent, blocking.type, known->value).permute_axes(permutation);
  if (!cropped) return whole;
  const Desc part = whole.submemory_desc(blocking.dims, dnnl::memory::dims(order.size()), true);
  return part.is_zero() ? std::nullopt : std::optional(part);
}

#endif

}  // namespace

Dims Blocking::BlockSizes() const {
  Dims sizes(dims.size(), 1);
  for (const Block& block : blocks) sizes[block.axis] *= block.size;
  return sizes;
}

absl::Span<const std::pair<DType, DataType>> DataTypes() { return kDataTypes; }
absl::Span<const std::pair<std::string_view, dnnl::cpu_isa>> Isas() { return kIsas; }

std::vector<std::pair<std::string, dnnl::memory::format_tag>> EnumeratedTags() {
  std::vector<std::pair<std::string, dnnl::memory::format_tag>> tags;
  for (int value = dnnl_a; value < dnnl_format_tag_last; ++value) {
    const std::string name = dnnl_fmt_tag2str(static_cast<dnnl_format_tag_t>(value));
    if (!name.starts_with("unknown")) {
      tags.emplace_back(name, static_cast<dnnl::memory::format_tag>(value));
    }
  }
  return tags;
}

void RunReorder(dnnl::memory from, dnnl::memory to) {
  dnnl::stream stream(to.get_engine());
  dnnl::reorder(from, to).execute(stream, from, to);
  stream.wait();
}

void TurnCachesOff() { dnnl::set_primitive_cache_capacity(0); }

#if TFMT_ONEDNN_SINCE(3, 0)

std::optional<Blocking> ReadBlocking(const Desc& desc) {
  if (desc.get_format_kind() != dnnl::memory::format_kind::blocked) return std::nullopt;
  for (const int64_t before : desc.get_padded_offsets()) {
    if (before != 0) return std::nullopt;
  }
  Blocking blocking = {
      desc.get_data_type(),       desc.get_dims(), desc.get_padded_dims(), desc.get_strides(), {},
      desc.get_submemory_offset()};
  const dnnl::memory::dims axes = desc.get_inner_idxs();
  const dnnl::memory::dims sizes = desc.get_inner_blks();
  for (size_t i = 0; i < axes.size(); ++i) {
    blocking.blocks.push_back({static_cast<int>(axes[i]), sizes[i]});
  }
  return blocking;
}

std::optional<Desc> BuildDesc(const Blocking& blocking) {
  if (blocking.blocks.empty() && blocking.padded == blocking.dims) {
    return Desc(blocking.dims, blocking.type, blocking.strides);
  }
  const Dims block = blocking.BlockSizes();
  const auto steps = [&](int axis) { return blocking.padded[axis] > block[axis]; };
  std::vector<int> order(blocking.dims.size());
  std::iota(order.begin(), order.end(), 0);
  const auto outer = [&](int a, int b) {
    return std::tuple(blocking.strides[a], steps(a), b) >
           std::tuple(blocking.strides[b], steps(b), a);
  };
  std::sort(order.begin(), order.end(), outer);
  // Axes that never step and have one stride may come in any order.
  const auto next_order = [&] {
    for (auto first = order.begin(); first != order.end();) {
      const auto last = std::find_if(first + 1, order.end(), [&](int axis) {
        return steps(*first) || steps(axis) || blocking.strides[axis] != blocking.strides[*first];
      });
      if (std::next_permutation(first, last)) return true;
      first = last;
    }
    return false;
  };
  constexpr int kMostOrders = 720;
  int tried = 0;
  do {
    if (std::optional<Desc> desc = BuildInOrder(blocking, order)) return desc;
  } while (++tried < kMostOrders && next_order());
  return std::nullopt;
}

dnnl::memory::dims DimsOf(const Desc& desc) { return desc.get_dims(); }
DataType TypeOf(const Desc& desc) { return desc.get_data_type(); }

std::string BytesOf(const Desc& desc) {
  const std::vector<uint8_t> blob = Desc(desc).get_blob();
  return {blob.begin(), blob.end()};
}

void AppendEltwise(dnnl::post_ops& post_ops, dnnl::algorithm algorithm, float alpha, float beta) {
  post_ops.append_eltwise(algorithm, alpha, beta);
}

FloatArguments ScaleSums(dnnl::primitive_attr& attributes, int weight_axes,
                         const std::vector<float>& scales, std::vector<float> bias) {
  // This version adds the bias after it has scaled.
  for (size_t i = 0; i < bias.size(); ++i) bias[i] *= scales[i];
  attributes.set_scales_mask(DNNL_ARG_WEIGHTS, weight_axes);
  FloatArguments arguments = {{DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, scales}};
  if (!bias.empty()) arguments.emplace_back(DNNL_ARG_BIAS, std::move(bias));
  return arguments;
}

void TakeSourceZeroPoint(dnnl::primitive_attr& attributes) {
  attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
}

dnnl::primitive_desc Convolution(const Operands& operands, const Sliding& sliding,
                                 const dnnl::engine& engine) {
  return dnnl::convolution_forward::primitive_desc(
      engine, kInference, kDirect, operands.source, operands.weights, operands.bias,
      operands.destination, sliding.stride, sliding.dilation, sliding.before, sliding.after,
      operands.attributes);
}

dnnl::primitive_desc Pooling(const Operands& operands, dnnl::algorithm algorithm,
                             const dnnl::memory::dims& kernel, const Sliding& sliding,
                             const dnnl::engine& engine) {
  return dnnl::pooling_forward::primitive_desc(
      engine, kInference, algorithm, operands.source, operands.destination, sliding.stride, kernel,
      sliding.dilation, sliding.before, sliding.after, operands.attributes);
}

dnnl::primitive_desc Deconvolution(const Operands& operands, const Sliding& sliding,
                                   const dnnl::engine& engine) {
  return dnnl::deconvolution_forward::primitive_desc(
      engine, kInference, kTransposed, operands.source, operands.weights, operands.bias,
      operands.destination, sliding.stride, sliding.dilation, sliding.before, sliding.after,
      operands.attributes);
}

dnnl::primitive_desc LayerNormalization(const Operands& operands, float epsilon, bool shifts,
                                        const dnnl::engine& engine) {
  return dnnl::layer_normalization_forward::primitive_desc(
      engine, kInference, operands.source, operands.destination, epsilon,
      NormalizationFlags(shifts), operands.attributes);
}

dnnl::primitive_desc Softmax(const Operands& operands, int axis, const dnnl::engine& engine) {
  return dnnl::softmax_forward::primitive_desc(engine, kInference,
                                               dnnl::algorithm::softmax_accurate, operands.source,
                                               operands.destination, axis, operands.attributes);
}

dnnl::primitive_desc InnerProduct(const Operands& operands, const dnnl::engine& engine) {
  return dnnl::inner_product_forward::primitive_desc(engine, kInference, operands.source,
                                                     operands.weights, operands.destination);
}

dnnl::primitive_desc MatMul(const Operands& operands, const dnnl::engine& engine) {
  return dnnl::matmul::primitive_desc(engine, operands.source, operands.weights, operands.bias,
                                      operands.destination, operands.attributes);
}

dnnl::primitive_desc Add(const Desc& a, const Desc& b, const Desc& sum,
                         const dnnl::engine& engine) {
  return dnnl::binary::primitive_desc(engine, dnnl::algorithm::binary_add, a, b, sum);
}

#else

std::optional<Blocking> ReadBlocking(const Desc& desc) {
  const dnnl_memory_desc_t& data = desc.data;
  if (data.format_kind != dnnl_blocked) return std::nullopt;
  const dnnl_blocking_desc_t& inner = data.format_desc.blocking;
  Blocking blocking = {desc.data_type(), desc.dims()};
  blocking.offset = data.offset0;
  for (int axis = 0; axis < data.ndims; ++axis) {
    if (data.padded_offsets[axis] != 0) return std::nullopt;
    blocking.padded.push_back(data.padded_dims[axis]);
    blocking.strides.push_back(inner.strides[axis]);
  }
  for (int i = 0; i < inner.inner_nblks; ++i) {
    blocking.blocks.push_back({static_cast<int>(inner.inner_idxs[i]), inner.inner_blks[i]});
  }
  return blocking;
}

std::optional<Desc> BuildDesc(const Blocking& blocking) {
  if (blocking.blocks.size() > DNNL_MAX_NDIMS) return std::nullopt;
  dnnl_memory_desc_t data = {};
  data.ndims = static_cast<int>(blocking.dims.size());
  data.data_type = static_cast<dnnl_data_type_t>(blocking.type);
  data.format_kind = dnnl_blocked;
  dnnl_blocking_desc_t& inner = data.format_desc.blocking;
  std::copy(blocking.dims.begin(), blocking.dims.end(), data.dims);
  std::copy(blocking.padded.begin(), blocking.padded.end(), data.padded_dims);
  std::copy(blocking.strides.begin(), blocking.strides.end(), inner.strides);
  for (const Block& block : blocking.blocks) {
    inner.inner_idxs[inner.inner_nblks] = block.axis;
    inner.inner_blks[inner.inner_nblks++] = block.size;
  }
  return Desc(data);
}

dnnl::memory::dims DimsOf(const Desc& desc) { return desc.dims(); }
DataType TypeOf(const Desc& desc) { return desc.data_type(); }

std::string BytesOf(const Desc& desc) {
  return {reinterpret_cast<const char*>(&desc.data), sizeof desc.data};
}

void AppendEltwise(dnnl::post_ops& post_ops, dnnl::algorithm algorithm, float alpha, float beta) {
  post_ops.append_eltwise(1.0F, algorithm, alpha, beta);
}

FloatArguments ScaleSums(dnnl::primitive_attr& attributes, int /*weight_axes*/,
                         const std::vector<float>& scales, std::vector<float> bias) {
  constexpr int kChannelsOfResult = 1 << 1;
  attributes.set_output_scales(kChannelsOfResult, scales);
  return bias.empty() ? FloatArguments() : FloatArguments{{DNNL_ARG_BIAS, std::move(bias)}};
}

void TakeSourceZeroPoint(dnnl::primitive_attr& attributes) {
  attributes.set_zero_points(DNNL_ARG_SRC, 0, {DNNL_RUNTIME_S32_VAL});
}

dnnl::primitive_desc Convolution(const Operands& operands, const Sliding& sliding,
                                 const dnnl::engine& engine) {
  return dnnl::convolution_forward::primitive_desc(
      {kInference, kDirect, operands.source, operands.weights, operands.bias, operands.destination,
       sliding.stride, sliding.dilation, sliding.before, sliding.after},
      operands.attributes, engine);
}

dnnl::primitive_desc Pooling(const Operands& operands, dnnl::algorithm algorithm,
                             const dnnl::memory::dims& kernel, const Sliding& sliding,
                             const dnnl::engine& engine) {
  return dnnl::pooling_v2_forward::primitive_desc(
      {kInference, algorithm, operands.source, operands.destination, sliding.stride, kernel,
       sliding.dilation, sliding.before, sliding.after},
      operands.attributes, engine);
}

dnnl::primitive_desc Deconvolution(const Operands& operands, const Sliding& sliding,
                                   const dnnl::engine& engine) {
  return dnnl::deconvolution_forward::primitive_desc(
      {kInference, kTransposed, operands.source, operands.weights, operands.bias,
       operands.destination, sliding.stride, sliding.dilation, sliding.before, sliding.after},
      operands.attributes, engine);
}

dnnl::primitive_desc LayerNormalization(const Operands& operands, float epsilon, bool shifts,
                                        const dnnl::engine& engine) {
  return dnnl::layer_normalization_forward::primitive_desc(
      {kInference, operands.source, epsilon, NormalizationFlags(shifts)}, operands.attributes,
      engine);
}

dnnl::primitive_desc Softmax(const Operands& operands, int axis, const dnnl::engine& engine) {
  return dnnl::softmax_forward::primitive_desc({kInference, operands.source, axis},
                                               operands.attributes, engine);
}

dnnl::primitive_desc InnerProduct(const Operands& operands, const dnnl::engine& engine) {
  return dnnl::inner_product_forward::primitive_desc(
      {kInference, operands.source, operands.weights, operands.destination}, engine);
}

dnnl::primitive_desc MatMul(const Operands& operands, const dnnl::engine& engine) {
  return dnnl::matmul::primitive_desc(
      {operands.source, operands.weights, operands.bias, operands.destination}, operands.attributes,
      engine);
}

dnnl::primitive_desc Add(const Desc& a, const Desc& b, const Desc& sum,
                         const dnnl::engine& engine) {
  return dnnl::binary::primitive_desc({dnnl::algorithm::binary_add, a, b, sum}, engine);
}

#endif

}  // namespace tfmt::onednn
