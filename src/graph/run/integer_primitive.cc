#include "graph/run/integer_primitive.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "graph/ops/scaling.h"
#include "graph/run/integer_post_ops.h"
#include "graph/run/onednn_terms.h"
#include "tfmt/quantization.h"
#include "tfmt/reduce.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

// 255 * 128 times this many products still fit the s32 of a sum.
constexpr int64_t kLongestIntegerSum = 1 << 16;
// Two products of 255 and such a weight fit 16 bits.
constexpr int kLargestWeightWithoutVnni = 64;

bool AllAtMost(const Expr& magnitudes, double limit) {
  return AllClose(magnitudes, 0, {.relative = 0, .absolute = limit}).value_or(false);
}

// One or two tensors of s8, whose sum is the stored integers less their zero points.
absl::StatusOr<std::vector<Tensor>> SignedWeights(const Tensor& weights) {
  const Tensor codes = weights.WithoutQuantization();
  const std::optional<Tensor>& zeros = weights.quantization()->zero_points;
  if (IsFloat(codes.dtype())) return absl::UnimplementedError("its weights are floats");
  if (codes.dtype() == DType::kS8 && (!zeros || AllAtMost(*zeros, 0))) return std::vector{codes};
  const Expr centred = Cast(codes, DType::kF32) - (zeros ? Cast(*zeros, DType::kF32) : Expr(0));
  if (!AllAtMost(centred + 1, 255))
    return absl::UnimplementedError("its weights do not fit two s8");
  TFMT_ASSIGN_OR_RETURN(const Tensor first, Evaluate(Cast(centred, DType::kS8)));
  if (AllAtMost(centred - first, 0)) return std::vector{first};
  TFMT_ASSIGN_OR_RETURN(const Tensor rest, Evaluate(Cast(centred - first, DType::kS8)));
  return std::vector{first, rest};
}

absl::StatusOr<std::vector<float>> FiniteFloats(const Expr& values) {
  TFMT_ASSIGN_OR_RETURN(Tensor list, Evaluate(values));
  TFMT_ASSIGN_OR_RETURN(list, To(list, Format(), DType::kF32));
  const auto* first = static_cast<const float*>(list.data());
  std::vector<float> numbers(first, first + list.layout().element_count());
  if (std::ranges::all_of(numbers, [](float number) { return std::abs(number) < 1e20F; }))
    return numbers;
  return absl::UnimplementedError("its scales or its bias are huge or not finite");
}

// Whether the kernel of this name adds its products in 32 bits.
bool AddsWithoutSaturating(std::string_view kernel, bool depthwise) {
  const auto has_vnni = [](std::string_view text) {
    return std::ranges::any_of(
        std::array{"vnni", "amx", "avx10", "avx512_core_bf16", "avx512_core_fp16"},
        [&](const char* isa) { return text.find(isa) != std::string_view::npos; });
  };
  if (has_vnni(kernel)) return true;
  // The name of a kernel through a matrix product leaves out its instructions, which are the best
  // that the CPU has.
  if (kernel.find("gemm") != std::string_view::npos)
    return !kernel.starts_with("brg") && has_vnni(onednn::Platform());
  return depthwise && kernel.starts_with("jit");
}

// oneDNN 2.6 offers kernels for some grouped convolutions that it then fails to generate. This
// takes the next that it offers, and throws dnnl::error if there is none.
void GenerateCode(Primitive& primitive) {
  while (!primitive.code) {
    try {
      primitive.code = dnnl::primitive(primitive.desc);
    } catch (const dnnl::error&) {
      if (!primitive.desc.next_impl()) throw;
    }
  }
}

class IntegerPrimitiveMaker {
 public:
  IntegerPrimitiveMaker(const Graph& graph, const Node& node, Tensor units,
                        std::vector<Tensor> parts, bool generates)
      : graph_(graph),
        node_(node),
        inputs_(InputsOf(graph, node)),
        units_(std::move(units)),
        parts_(std::move(parts)),
        weights_(parts_[0]),
        zero_point_(AsUnsigned(*graph.value(node.inputs[0]).scaling).zero_point),
        generates_(generates) {
    if (node.op == "Conv")
      window_ = *WindowOf({node.attributes, absl::MakeConstSpan(inputs_).first(2)});
  }

  absl::StatusOr<Primitive> Make() && {
    for (size_t part = 0; part < parts_.size(); ++part) {
      TFMT_ASSIGN_OR_RETURN(biases_.emplace_back(), BiasOfSums(part));
      biases_.back().resize(biases_[0].size());
    }
    if (const std::optional<IntegerPostOps> post_ops = IntegerPostOpsOf(graph_, node_);
        post_ops && parts_.size() == 1) {
      absl::StatusOr<Primitive> whole = WithBestWeights(&*post_ops);
      if (whole.ok()) return whole;
    }
    return WithBestWeights(nullptr);
  }

 private:
  bool KernelTakesZeroPoint() const {
    const auto pads = [](const Dims& sizes) {
      return std::ranges::count(sizes, 0) < std::ssize(sizes);
    };
    return zero_point_ != 0 && window_ && (pads(window_->before) || pads(window_->after));
  }

  // In the units of the sums. It is empty if there is nothing to add.
  absl::StatusOr<std::vector<float>> BiasOfSums(size_t part) const {
    std::optional<Expr> bias;
    if (part == 0 && OwnInputCount(node_) > 2) {
      const Value& given = graph_.value(node_.inputs[2]);
      if (!IsConstant(given)) return absl::UnimplementedError("its bias is not a constant");
      const Quantization* own = given.data->quantization();
      const bool whole =
          own != nullptr && !own->zero_points && AllEqual(own->scales, units_).value_or(false);
      bias = whole ? Cast(given.data->WithoutQuantization(), DType::kF64)
                   : Cast(*given.data, DType::kF64) / units_;
    }
    if (zero_point_ != 0 && !KernelTakesZeroPoint()) {
      TFMT_ASSIGN_OR_RETURN(Tensor sums, Sum(parts_[part], {SummedAxes(graph_, node_)}));
      TFMT_ASSIGN_OR_RETURN(sums, Reshape(sums, {-1}));
      bias = bias.value_or(0) - Cast(sums, DType::kF64) * zero_point_;
    }
    return bias ? FiniteFloats(*bias) : std::vector<float>();
  }

  absl::StatusOr<Primitive> WithBestWeights(const IntegerPostOps* post_ops) const {
    const auto make = [&](bool as_they_lie) {
      return onednn::Catching([&] { return MakeWith(post_ops, as_they_lie); });
    };
    if (weights_.format() != Format()) {
      absl::StatusOr<Primitive> in_place = make(true);
      if (in_place.ok() && in_place->quality == Primitive::Quality::kJit) return in_place;
    }
    return make(false);
  }

  absl::StatusOr<onednn::Desc> ActivationDesc(DType dtype, DimSpan shape) const {
    const Dims rows = {ProductOf(shape.first(shape.size() - 1)), shape.back()};
    TFMT_ASSIGN_OR_RETURN(
        const Layout layout,
        Layout::Create(dtype, window_ ? shape : DimSpan(rows), IntegerFormat(graph_, node_)));
    return onednn::ToDesc(layout);
  }

  // Without `post_ops` it writes the real sums as f32.
  absl::StatusOr<Primitive> MakeWith(const IntegerPostOps* post_ops, bool as_they_lie) const {
    using Tag = dnnl::memory::format_tag;
    const Value& result = graph_.value(node_.outputs[0]);
    Primitive primitive = {
        .dtype = post_ops != nullptr && result.scaling ? DType::kU8 : DType::kF32,
        .transposes_weights = OpCall{node_.attributes}.Int("transB", 0) != 0,
        .post_ops = post_ops != nullptr ? node_.post_ops.size() : 0,
        .addend = post_ops != nullptr ? post_ops->addend : std::nullopt};
    for (const Tensor& part : parts_)
      primitive.integers.push_back({primitive.transposes_weights ? *Permute(part, {1, 0}) : part});
    const Tensor& weights = primitive.integers[0].weights;

    onednn::Operands operands;
    TFMT_ASSIGN_OR_RETURN(operands.source, ActivationDesc(DType::kU8, inputs_[0].shape()));
    const int64_t channels = units_.shape()[0];
    TFMT_ASSIGN_OR_RETURN(operands.destination,
                          ActivationDesc(primitive.dtype, result.layout->shape()));
    TFMT_ASSIGN_OR_RETURN(
        operands.weights,
        as_they_lie ? onednn::ToDesc(weights.layout())
                    : onednn::Desc(SizesOf(weights.shape()), onednn::DataType::s8, Tag::any));
    if (!biases_[0].empty()) {
      operands.bias = window_ ? onednn::Desc({channels}, onednn::DataType::f32, Tag::a)
                              : onednn::Desc({1, channels}, onednn::DataType::f32, Tag::ab);
    }
    operands.attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (post_ops != nullptr) operands.attributes.set_post_ops(post_ops->list.Build());
    TFMT_ASSIGN_OR_RETURN(
        const std::vector<float> scales,
        FiniteFloats(units_ / Expr(post_ops != nullptr ? double{post_ops->unit} : 1)));
    const bool grouped = window_ && weights_.rank() > inputs_[0].rank();
    const int channel_axes = !window_ ? 0b10 : grouped ? 0b11 : 0b01;
    for (size_t part = 0; part < parts_.size(); ++part) {
      primitive.integers[part].numbers =
          onednn::ScaleSums(operands.attributes, channel_axes, scales, biases_[part]);
      primitive.integers[part].source_zero_point = KernelTakesZeroPoint() ? zero_point_ : 0;
    }
    if (KernelTakesZeroPoint()) onednn::TakeSourceZeroPoint(operands.attributes);
    primitive.desc = window_
                         ? onednn::Convolution(operands, SlidingOf(*window_), onednn::CpuEngine())
                         : onednn::MatMul(operands, onednn::CpuEngine());
    if (generates_) GenerateCode(primitive);
    TFMT_RETURN_IF_ERROR(
        Judge(primitive, grouped && weights_.shape()[1] == 1 && weights_.shape()[2] == 1));
    return primitive;
  }

  // Sets the quality and the format of the weights, or refuses the kernel.
  absl::Status Judge(Primitive& primitive, bool depthwise) const {
    const std::string_view kernel = primitive.desc.impl_info_str();
    primitive.quality = QualityOf(kernel, window_.has_value());
    if (primitive.quality == Primitive::Quality::kReference)
      return absl::UnimplementedError("its kernel is slow");
    if (!AddsWithoutSaturating(kernel, depthwise) &&
        !AllAtMost(weights_, kLargestWeightWithoutVnni))
      return absl::UnimplementedError("its sums could saturate");
    const onednn::Desc weights = primitive.desc.weights_desc(0);
    primitive.weights =
        FormatOfWeights(primitive.transposes_weights ? weights.permute_axes({1, 0}) : weights);
    return absl::OkStatus();
  }

  const Graph& graph_;
  const Node& node_;
  std::vector<Tensor> inputs_;
  Tensor units_;
  std::vector<Tensor> parts_;
  Tensor weights_;  // The first part, which has the largest magnitudes.
  int32_t zero_point_;
  bool generates_;
  std::optional<SlidingWindow> window_;     // A MatMul has none.
  std::vector<std::vector<float>> biases_;  // One for each part.
};

}  // namespace

absl::StatusOr<Primitive> MakeIntegerPrimitive(const Graph& graph, const Node& node,
                                               bool generates) {
  std::optional<Tensor> units = UnitsOfSums(graph, node);
  if (!units || !HasByteScaling(graph.value(node.inputs[0])))
    return absl::UnimplementedError("it is no product of 8-bit activations and quantized weights");
  const Tensor& stored = *graph.value(node.inputs[1]).data;
  if (stored.layout().element_count() > kLongestIntegerSum * units->shape()[0])
    return absl::UnimplementedError("its sums could overflow");
  TFMT_ASSIGN_OR_RETURN(std::vector<Tensor> weights, SignedWeights(stored));
  return IntegerPrimitiveMaker(graph, node, *std::move(units), std::move(weights), generates)
      .Make();
}

Format IntegerFormat(const Graph& graph, const Node& node) {
  return Slides(node) ? ChannelsLast(graph.value(node.inputs[0]).layout->rank()) : Format();
}

bool HasIntegerFormats(const Graph& graph, const Node& node) {
  const auto lies_so = [&](ValueId id) {
    const Layout& layout = *graph.value(id).layout;
    return SameBytes(layout, *InFormat(layout, IntegerFormat(graph, node)));
  };
  return lies_so(node.inputs[0]) && lies_so(node.outputs[0]);
}

absl::StatusOr<Graph> WithUnsignedResults(const Graph& graph) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  Graph& shifted = rewriter.graph();
  const auto requantized = [&](ValueId id, const Scaling& scaling) -> absl::StatusOr<ValueId> {
    const Value& value = shifted.value(id);
    if (value.scaling == scaling) return id;
    return shifted.Add("Quantize", {id}, AttributesOf(scaling),
                       {Cat(value.name, ".", scaling.dtype), FormatOf(value)});
  };
  for (const Node& old : graph.nodes()) {
    Node node = old;
    for (ValueId& input : node.inputs) input = rewriter.Find(input);
    const Value& result = graph.value(node.outputs[0]);
    // Bare integers keep their dtype.
    if (node.op == "AsIntegers") {
      TFMT_ASSIGN_OR_RETURN(node.inputs[0],
                            requantized(node.inputs[0], *graph.value(old.inputs[0]).scaling));
    }
    if (!HasByteScaling(result)) {
      TFMT_RETURN_IF_ERROR(rewriter.Add(std::move(node)));
      continue;
    }
    const Scaling scaling = AsUnsigned(*result.scaling);
    if (node.op == "Quantize" && node.post_ops.empty()) node.attributes = AttributesOf(scaling);
    TFMT_RETURN_IF_ERROR(
        rewriter.AddAs(std::move(node), {{result.name, FormatOf(result), {}, scaling}}));
    TFMT_ASSIGN_OR_RETURN(const ValueId id, requantized(rewriter.Find(old.outputs[0]), scaling));
    rewriter.Replace(old.outputs[0], id);
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
