#include "graph/run/primitive.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/layouts.h"
#include "graph/ops/scaling.h"
#include "graph/ops/sliding.h"
#include "graph/run/integer_primitive.h"
#include "graph/run/onednn_terms.h"

namespace tfmt::graph {
namespace {

using onednn::Desc;
using Algorithm = dnnl::algorithm;

// Takes the node's post-ops up to the first that oneDNN's JIT kernels lack.
PostOpList TakePostOps(const Graph& graph, const Node& node, bool careful, Primitive& primitive) {
  PostOpList list;
  if (node.op != "Conv" && node.op != "MatMul") return list;
  for (const PostOp& post : node.post_ops) {
    if (post.op == "Add" && primitive.post_ops == 0 &&
        graph.value(node.inputs[OwnInputCount(node)]).layout->shape() ==
            graph.value(node.outputs[0]).layout->shape()) {
      list.AppendSum(1);
      primitive.addend = OwnInputCount(node);
    } else if (!careful && list.AppendActivation(post)) {
      primitive.takes = Primitive::Takes::kModestSizes;
    } else {
      break;
    }
    ++primitive.post_ops;
  }
  return list;
}

// The order of axes that swaps the outputs and the inputs of the node's weights.
std::vector<int> SwappingChannels(const Graph& graph, const Node& node) {
  std::vector<int> order(graph.value(node.inputs[1]).layout->rank());
  std::iota(order.begin(), order.end(), 0);
  const size_t groups =
      node.op == "MatMul" ? 0 : order.size() - graph.value(node.inputs[0]).layout->rank();
  std::swap(order[groups], order[groups + 1]);
  return order;
}

// A matrix in this format lies as the weights of oneDNN's AVX2 kernel for 1x1 convolutions do.
Format ConvolutionBlocks(const Node& node) {
  static const Format plain = *ParseFormat("BA8a8b");
  static const Format transposed = *ParseFormat("AB8b8a");
  return OpCall{node.attributes}.Int("transB", 0) != 0 ? transposed : plain;
}

class PrimitiveMaker {
 public:
  PrimitiveMaker(const Graph& graph, const Node& node, const PrimitiveFormats& formats, DType dtype)
      : graph_(graph),
        node_(node),
        formats_(formats),
        inputs_(InputsOf(graph, node)),
        call_{node.attributes, absl::MakeConstSpan(inputs_).first(OwnInputCount(node))},
        source_(inputs_[0].shape()),
        result_(graph.value(node.outputs[0]).layout->shape()) {
    primitive_.dtype = dtype;
    primitive_.weights = formats.weights.value_or(Format());
    primitive_.transposes_weights = node.op == "ConvTranspose" || call_.Int("transB", 0) != 0;
  }

  absl::StatusOr<Primitive> Make(bool careful) && {
    operands_.attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    operands_.attributes.set_post_ops(TakePostOps(graph_, node_, careful, primitive_).Build());
    TFMT_ASSIGN_OR_RETURN(primitive_.desc, node_.op == "MatMul" ? MatMul()
                                           : Slides(node_)      ? Sliding()
                                                                : Normalization());
    if (careful && primitive_.takes != Primitive::Takes::kAll)
      return absl::UnimplementedError(
          "its kernel gives wrong results for values that are huge or not finite");
    primitive_.quality = QualityOf(primitive_.desc.impl_info_str(), convolves_);
    return std::move(primitive_);
  }

 private:
  // `shape` in `format`. Under another shape, `as`, it must be row-major.
  absl::StatusOr<Desc> DescOf(DimSpan shape, std::optional<Format> format,
                              std::optional<Dims> as = {}) const {
    TFMT_ASSIGN_OR_RETURN(const onednn::DataType type, onednn::ToDataType(primitive_.dtype));
    if (!format && !as) return Desc(SizesOf(shape), type, dnnl::memory::format_tag::any);
    TFMT_ASSIGN_OR_RETURN(const Layout own,
                          Layout::Create(primitive_.dtype, shape, format.value_or(Format())));
    if (!as) return onednn::ToDesc(own);
    if (!IsRowMajor(own)) return absl::UnimplementedError(Cat(own.ToString(), " is not row-major"));
    TFMT_ASSIGN_OR_RETURN(const Layout reshaped, Layout::Create(primitive_.dtype, *as));
    return onednn::ToDesc(reshaped);
  }

  absl::Status SetBias(const Dims& shape) {
    if (call_.inputs.size() < 3) return absl::OkStatus();
    TFMT_ASSIGN_OR_RETURN(operands_.bias, DescOf(inputs_[2].shape(), Format(), shape));
    return absl::OkStatus();
  }

  absl::Status SetWeights() {
    Dims shape = inputs_[1].layout().map().shape;
    const std::vector<int> order = SwappingChannels(graph_, node_);
    const bool swaps = primitive_.transposes_weights;
    for (size_t i = 0; swaps && !formats_.weights && i < shape.size(); ++i)
      shape[i] = inputs_[1].shape()[order[i]];
    TFMT_ASSIGN_OR_RETURN(operands_.weights, DescOf(shape, formats_.weights));
    if (swaps && formats_.weights) operands_.weights = operands_.weights.permute_axes(order);
    return absl::OkStatus();
  }

  absl::StatusOr<dnnl::primitive_desc> Normalization() {
    const int axis = *call_.Axis("axis", -1, static_cast<int>(source_.size()));
    if (node_.op == "Softmax") {
      primitive_.takes = Primitive::Takes::kModestMaximum;
      TFMT_ASSIGN_OR_RETURN(operands_.source, DescOf(source_, formats_.source));
      TFMT_ASSIGN_OR_RETURN(operands_.destination, DescOf(result_, formats_.destination));
      if (operands_.source != operands_.destination)
        return absl::UnimplementedError("its formats differ");
      return onednn::Softmax(operands_, axis, onednn::CpuEngine());
    }
    primitive_.takes = Primitive::Takes::kModestSizes;
    const Dims rows = {ProductOf(source_.first(axis)), ProductOf(source_.subspan(axis))};
    for (const Tensor& factor : call_.inputs.subspan(1)) {
      if (factor.shape() != source_.subspan(axis) || primitive_.dtype != DType::kF32)
        return absl::UnimplementedError("it needs one f32 scale for each element of a row");
    }
    TFMT_RETURN_IF_ERROR(DescOf(inputs_[1].shape(), formats_.weights, Dims{rows[1]}).status());
    TFMT_ASSIGN_OR_RETURN(operands_.source, DescOf(source_, formats_.source, rows));
    TFMT_ASSIGN_OR_RETURN(operands_.destination, DescOf(result_, formats_.destination, rows));
    return onednn::LayerNormalization(operands_, static_cast<float>(call_.Float("epsilon", 1e-5)),
                                      call_.inputs.size() > 2, onednn::CpuEngine());
  }

  absl::StatusOr<dnnl::primitive_desc> Sliding() {
    TFMT_ASSIGN_OR_RETURN(operands_.source, DescOf(source_, formats_.source));
    TFMT_ASSIGN_OR_RETURN(operands_.destination, DescOf(result_, formats_.destination));
    if (!HasWeights(node_)) return Pooling(*WindowOf(call_));
    TFMT_RETURN_IF_ERROR(SetWeights());
    TFMT_RETURN_IF_ERROR(SetBias({result_[1]}));
    convolves_ = node_.op == "Conv";
    if (convolves_)
      return onednn::Convolution(operands_, SlidingOf(*WindowOf(call_)), onednn::CpuEngine());
    return onednn::Deconvolution(operands_, SlidingOf(*TransposedWindowOf(call_)),
                                 onednn::CpuEngine());
  }

  absl::StatusOr<dnnl::primitive_desc> Pooling(const SlidingWindow& window) {
    const auto any = [](const Dims& numbers) {
      return *std::max_element(numbers.begin(), numbers.end()) > 0;
    };
    const bool counts_padding =
        call_.Int("count_include_pad", 0) != 0 && (any(window.before) || any(window.after));
    if (counts_padding && any(window.overhang))
      return absl::UnimplementedError(
          "oneDNN would count the positions where a window reaches past the padding");
    primitive_.takes = Primitive::Takes::kModestSizes;
    const Algorithm algorithm = node_.op == "MaxPool" ? Algorithm::pooling_max
                                : counts_padding      ? Algorithm::pooling_avg_include_padding
                                                      : Algorithm::pooling_avg_exclude_padding;
    return onednn::Pooling(operands_, algorithm, SizesOf(window.kernel), SlidingOf(window),
                           onednn::CpuEngine());
  }

  // Each row is a pixel, and each column a channel.
  absl::StatusOr<dnnl::primitive_desc> MatMulAsConvolution(const Dims& a, int64_t columns) {
    using Tag = dnnl::memory::format_tag;
    TFMT_ASSIGN_OR_RETURN(const onednn::DataType type, onednn::ToDataType(primitive_.dtype));
    operands_.source = Desc({1, a[1], a[0]}, type, Tag::nwc);
    operands_.destination = Desc({1, columns, a[0]}, type, Tag::nwc);
    operands_.weights = Desc({columns, a[1], 1}, type, Tag::OIw8i8o);
    TFMT_RETURN_IF_ERROR(SetBias({columns}));
    convolves_ = true;
    return onednn::Convolution(operands_, {{1}, {0}, {0}, {0}}, onednn::CpuEngine());
  }

  // oneDNN wants three operands of one rank.
  absl::StatusOr<dnnl::primitive_desc> MatMul() {
    Dims a(source_.begin(), source_.end());
    Dims b = inputs_[1].layout().map().shape;
    const bool is_matrix = b.size() == 2;
    if (primitive_.transposes_weights) std::swap(b[0], b[1]);
    if (b.size() == 1) b.push_back(1);
    if (b.size() == 2 || a.size() == 1) a = {ProductOf(a) / a.back(), a.back()};
    const size_t rank = std::max(a.size(), b.size());
    a.insert(a.begin(), rank - a.size(), 1);
    b.insert(b.begin(), rank - b.size(), 1);
    Dims out = a;
    Dims bias(rank, 1);
    for (size_t i = 0; i + 2 < rank; ++i) out[i] = std::max(a[i], b[i]);
    out.back() = bias.back() = b.back();
    TFMT_ASSIGN_OR_RETURN(operands_.source, DescOf(source_, formats_.source, a));
    TFMT_ASSIGN_OR_RETURN(operands_.destination, DescOf(result_, formats_.destination, out));
    if (is_matrix && formats_.weights == ConvolutionBlocks(node_))
      return MatMulAsConvolution(a, b[1]);
    if (is_matrix) {
      TFMT_RETURN_IF_ERROR(SetWeights());
    } else {
      TFMT_ASSIGN_OR_RETURN(operands_.weights, DescOf(inputs_[1].shape(), formats_.weights, b));
    }
    TFMT_RETURN_IF_ERROR(SetBias(bias));
    return onednn::MatMul(operands_, onednn::CpuEngine());
  }

  const Graph& graph_;
  const Node& node_;
  const PrimitiveFormats& formats_;
  std::vector<Tensor> inputs_;
  OpCall call_;
  DimSpan source_;
  DimSpan result_;
  onednn::Operands operands_;
  Primitive primitive_;
  bool convolves_ = false;
};

void AppendAttributes(const Attributes& attributes, std::string& text) {
  for (const auto& [key, value] : attributes) {
    text += key;
    if (const auto* numbers = std::get_if<Dims>(&value)) Append(text, *numbers);
    if (const auto* word = std::get_if<std::string>(&value)) text += JsonString(*word);
    if (const auto* reals = std::get_if<std::vector<double>>(&value))
      text.append(reinterpret_cast<const char*>(reals->data()), reals->size() * sizeof(double));
  }
}

}  // namespace

bool RunsOnOneDnn(const Graph& graph, const Node& node) {
  // A sum of this many floats, added one after another in f32, is still within 1e-4.
  constexpr int64_t kLongestSum = 1 << 12;
  if (!Is(graph, node, OpInfo::Kind::kPrimitive)) return false;
  const Layout& source = *graph.value(node.inputs[0]).layout;
  const Layout& result = *graph.value(node.outputs[0]).layout;
  const DType dtype = RealType(graph.value(node.outputs[0]));
  if (result.element_count() == 0 || source.element_count() == 0 || !IsFloat(dtype) ||
      dtype == DType::kF64 || node.op.starts_with("Reduce")) {
    return false;
  }
  const OpCall call = {node.attributes};
  if (node.op == "AveragePool") return ProductOf(call.Ints("kernel_shape")) <= kLongestSum;
  if (node.op == "MaxPool") return true;
  // The other kernels keep several sums, or add in blocks.
  if (node.op == "MatMul") return source.shape().back() <= 256 * kLongestSum;
  if (HasWeights(node))
    return graph.value(node.inputs[1]).layout->element_count() / result.shape()[1] <=
           256 * kLongestSum;
  const int axis = *call.Axis("axis", -1, source.rank());
  if (node.op == "Softmax" && axis < source.rank() - 1) return source.shape()[axis] <= kLongestSum;
  return ProductOf(source.shape().subspan(axis)) <= 8 * kLongestSum;
}

bool Slides(const Node& node) { return node.op.starts_with("Conv") || node.op.ends_with("Pool"); }

bool HasWeights(const Node& node) { return node.op.starts_with("Conv") || node.op == "MatMul"; }

std::string SignatureOf(const Graph& graph, const Node& node) {
  std::string text = node.op;
  AppendAttributes(node.attributes, text);
  for (const PostOp& post : node.post_ops) {
    text += Cat("|", post.op, static_cast<int>(post.operand));
    AppendAttributes(post.attributes, text);
  }
  for (const ValueId id : node.inputs) {
    const Value& input = graph.value(id);
    text += Cat(RealType(input), input.layout->shape(), input.from_inputs, IsPacked(input));
    if (input.scaling) AppendAttributes(AttributesOf(*input.scaling), text);
  }
  const Value& result = graph.value(node.outputs[0]);
  if (result.scaling) AppendAttributes(AttributesOf(*result.scaling), text);
  if (HasWeights(node) && graph.value(node.inputs[0]).scaling) text += JsonString(result.name);
  return text;
}

absl::StatusOr<Primitive> MakePrimitive(const Graph& graph, const Node& node,
                                        const PrimitiveFormats& formats, bool careful) {
  const auto make = [&](DType dtype) {
    return onednn::Catching(
        [&] { return PrimitiveMaker(graph, node, formats, dtype).Make(careful); });
  };
  const Value& result = graph.value(node.outputs[0]);
  const DType dtype = KeepsCodes(graph, node) ? result.layout->dtype() : RealType(result);
  absl::StatusOr<Primitive> own = make(dtype);
  const bool slow = !own.ok() || own->quality == Primitive::Quality::kReference;
  return slow && dtype != DType::kF32 ? make(DType::kF32) : own;
}

absl::StatusOr<Primitive> MakePrimitiveAsItLies(const Graph& graph, const Node& node,
                                                bool careful) {
  if (absl::StatusOr<Primitive> integer = MakeIntegerPrimitive(graph, node, true); integer.ok()) {
    if (HasIntegerFormats(graph, node)) return integer;
    return absl::UnimplementedError("its kernel on integers needs other formats");
  }
  const auto format = [&](ValueId id) {
    return IsPacked(graph.value(id)) ? Format() : FormatOf(graph.value(id));
  };
  const size_t own = OwnInputCount(node);
  if (own > 2 && format(node.inputs[2]) != Format() &&
      !IsRowMajor(*graph.value(node.inputs[2]).layout))
    return absl::UnimplementedError("its bias is not row-major");
  PrimitiveFormats formats = {format(node.inputs[0]), format(node.inputs[own > 1 ? 1 : 0]),
                              format(node.outputs[0])};
  if (own > 1 && IsPacked(graph.value(node.inputs[1])))
    formats.weights = BestWeights(graph, node, formats);
  return MakePrimitive(graph, node, formats, careful);
}

Format BestWeights(const Graph& graph, const Node& node, PrimitiveFormats formats) {
  if (!HasWeights(node)) return {};
  if (node.op == "MatMul") {
    const Value& weights = graph.value(node.inputs[1]);
    if (weights.layout->rank() != 2 || weights.from_inputs) return {};
    // On AVX2 the convolution is faster than oneDNN's matrix product, and it needs no new packing
    // for another number of rows.
    formats.weights = ConvolutionBlocks(node);
    if (onednn::Platform().find("avx2") != std::string::npos) {
      const absl::StatusOr<Primitive> convolution = MakePrimitive(graph, node, formats);
      if (convolution.ok() && convolution->quality == Primitive::Quality::kJit)
        return *formats.weights;
    }
  }
  formats.weights.reset();
  const absl::StatusOr<Primitive> primitive = MakePrimitive(graph, node, formats);
  if (!primitive.ok()) return {};
  const Desc desc = primitive->desc.weights_desc(0);
  const auto format = [&]() -> absl::StatusOr<Format> {
    return FormatOfWeights(
        primitive->transposes_weights ? desc.permute_axes(SwappingChannels(graph, node)) : desc);
  };
  return onednn::Catching(format).value_or(Format());
}

}  // namespace tfmt::graph
