#include "graph/run/primitive.h"

#include <algorithm>
#include <cmath>

#include "core/axis_map.h"
#include "graph/ops/layouts.h"
#include "graph/ops/sliding.h"

namespace tfmt::graph {
namespace {

using onednn::Desc;
using Algorithm = dnnl::algorithm;
using Sizes = dnnl::memory::dims;

Sizes SizesOf(DimSpan dims) { return {dims.begin(), dims.end()}; }

// False if oneDNN has no such activation.
bool AppendActivation(const PostOp& post, dnnl::post_ops& list) {
  const OpCall call = {post.attributes};
  const auto append = [&](Algorithm algorithm, double alpha = 0, double beta = 0) {
    onednn::AppendEltwise(list, algorithm, static_cast<float>(alpha), static_cast<float>(beta));
    return true;
  };
  const std::string& op = post.op;
  if (op == "Relu") return append(Algorithm::eltwise_relu);
  if (op == "LeakyRelu") return append(Algorithm::eltwise_relu, call.Float("alpha", 0.01));
  if (op == "Sigmoid") return append(Algorithm::eltwise_logistic);
  if (op == "Tanh") return append(Algorithm::eltwise_tanh);
  if (op == "Elu") return append(Algorithm::eltwise_elu, call.Float("alpha", 1));
  if (op == "HardSwish") return append(Algorithm::eltwise_hardswish, 1.0 / 6, 0.5);
  if (op == "Gelu")
    return append(call.Text("approximate", "none") == "tanh" ? Algorithm::eltwise_gelu_tanh
                                                             : Algorithm::eltwise_gelu_erf);
  if (op == "HardSigmoid") {
    return append(Algorithm::eltwise_linear, call.Float("alpha", 0.2), call.Float("beta", 0.5)) &&
           append(Algorithm::eltwise_clip, 0, 1);
  }
  const double low = call.Float("min", -INFINITY);
  const double high = call.Float("max", INFINITY);
  return op == "Clip" && low <= high && append(Algorithm::eltwise_clip, low, high);
}

// Takes the node's post-ops up to the first that oneDNN's JIT kernels lack.
dnnl::post_ops TakePostOps(const Graph& graph, const Node& node, Primitive& primitive) {
  dnnl::post_ops list;
  if (node.op != "Conv" && node.op != "MatMul") return list;
  for (const PostOp& post : node.post_ops) {
    if (post.op == "Add" && primitive.post_ops == 0 &&
        graph.value(node.inputs[OwnInputCount(node)]).layout->shape() ==
            graph.value(node.outputs[0]).layout->shape()) {
      list.append_sum();
      primitive.sums = true;
    } else if (!AppendActivation(post, list)) {
      break;
    }
    ++primitive.post_ops;
  }
  return list;
}

// `layout` in `format`. Under another `shape` it must be row-major.
absl::StatusOr<Desc> DescOf(const Layout& layout, std::optional<Format> format,
                            std::optional<Dims> shape = {}) {
  TFMT_ASSIGN_OR_RETURN(const onednn::DataType type, onednn::ToDataType(layout.dtype()));
  if (!format && !shape) return Desc(SizesOf(layout.shape()), type, dnnl::memory::format_tag::any);
  TFMT_ASSIGN_OR_RETURN(const Layout own, InFormat(layout, format.value_or(Format())));
  if (!shape) return onednn::ToDesc(own);
  if (!IsRowMajor(own)) return absl::UnimplementedError(Cat(own.ToString(), " is not row-major"));
  TFMT_ASSIGN_OR_RETURN(const Layout reshaped, Layout::Create(layout.dtype(), *shape));
  return onednn::ToDesc(reshaped);
}

onednn::Sliding SlidingOf(const SlidingWindow& window) {
  onednn::Sliding sliding = {SizesOf(window.strides), SizesOf(window.dilations),
                             SizesOf(window.before), SizesOf(window.after)};
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    --sliding.dilation[i];
    sliding.after[i] += window.overhang[i];
  }
  return sliding;
}

// oneDNN would count the overhang as padding, and ONNX does not count it.
absl::StatusOr<Tensor> OverhangFactors(const SlidingWindow& window, DimSpan input) {
  TFMT_ASSIGN_OR_RETURN(Tensor factors, Tensor::Empty(*Layout::Create(DType::kF32, window.output)));
  auto* factor = static_cast<float*>(factors.data());
  Dims at(window.output.size());
  do {
    *factor = 1;
    for (size_t i = 0; i < at.size(); ++i) {
      const int64_t room =
          window.before[i] + input[i] + window.after[i] - at[i] * window.strides[i];
      const int64_t counted = std::min(window.kernel[i], (room - 1) / window.dilations[i] + 1);
      *factor *= static_cast<float>(window.kernel[i]) / static_cast<float>(counted);
    }
    ++factor;
  } while (NextIndex(at, window.output));
  return factors;
}

// From oneDNN's name for the kernel. One that wraps another, and reorders for it in each run, has
// both names: "jit_uni_ncsp:conv+ref:any".
Primitive::Quality QualityOf(std::string_view name, bool convolution) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (has("ref")) return Primitive::Quality::kReference;
  const bool indirect = convolution && (has("+") || (has("gemm:") && !name.starts_with("brg")));
  return indirect || name.starts_with("simple") ? Primitive::Quality::kPlain
                                                : Primitive::Quality::kJit;
}

class PrimitiveMaker {
 public:
  PrimitiveMaker(const Graph& graph, const Node& node, const PrimitiveFormats& formats)
      : graph_(graph),
        node_(node),
        formats_(formats),
        inputs_(InputsOf(graph, node)),
        call_{node.attributes, absl::MakeConstSpan(inputs_).first(OwnInputCount(node))},
        source_(*graph.value(node.inputs[0]).layout),
        result_(*graph.value(node.outputs[0]).layout) {}

  absl::StatusOr<Primitive> Make() && {
    if (source_.element_count() == 0) return absl::UnimplementedError("its input is empty");
    if (!IsFloat(source_.dtype()))
      return absl::UnimplementedError("oneDNN would round integers to f32");
    operands_.attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    operands_.attributes.set_post_ops(TakePostOps(graph_, node_, primitive_));
    TFMT_ASSIGN_OR_RETURN(primitive_.desc, node_.op == "MatMul" ? MatMul() : Unary());
    primitive_.quality = QualityOf(primitive_.desc.impl_info_str(), node_.op == "Conv");
    return std::move(primitive_);
  }

 private:
  absl::Status SetWeights(std::optional<Dims> weights_shape, const Dims& bias_shape) {
    TFMT_ASSIGN_OR_RETURN(operands_.weights, DescOf(*graph_.value(node_.inputs[1]).layout,
                                                    formats_.weights, std::move(weights_shape)));
    if (call_.inputs.size() < 3) return absl::OkStatus();
    TFMT_ASSIGN_OR_RETURN(operands_.bias,
                          DescOf(*graph_.value(node_.inputs[2]).layout, Format(), bias_shape));
    return absl::OkStatus();
  }

  // Those whose source and destination have one rank.
  absl::StatusOr<dnnl::primitive_desc> Unary() {
    TFMT_ASSIGN_OR_RETURN(operands_.source, DescOf(source_, formats_.source));
    TFMT_ASSIGN_OR_RETURN(operands_.destination, DescOf(result_, formats_.destination));
    if (node_.op == "Softmax") {
      if (operands_.source != operands_.destination)
        return absl::UnimplementedError("its formats differ");
      return onednn::Softmax(operands_, *call_.Axis("axis", -1, source_.rank()),
                             onednn::CpuEngine());
    }
    if (node_.op.starts_with("Reduce")) return Reduction();
    const SlidingWindow window = *WindowOf(call_);
    if (node_.op != "Conv") return Pooling(window);
    TFMT_RETURN_IF_ERROR(SetWeights({}, {result_.shape()[1]}));
    return onednn::Convolution(operands_, SlidingOf(window), onednn::CpuEngine());
  }

  absl::StatusOr<dnnl::primitive_desc> Pooling(const SlidingWindow& window) {
    const auto any = [](const Dims& numbers) {
      return *std::max_element(numbers.begin(), numbers.end()) > 0;
    };
    const bool counts_padding =
        call_.Int("count_include_pad", 0) != 0 && (any(window.before) || any(window.after));
    if (counts_padding && any(window.overhang)) {
      TFMT_ASSIGN_OR_RETURN(primitive_.factors,
                            OverhangFactors(window, source_.shape().subspan(2)));
    }
    const Algorithm algorithm = node_.op.find("Max") != std::string::npos ? Algorithm::pooling_max
                                : counts_padding ? Algorithm::pooling_avg_include_padding
                                                 : Algorithm::pooling_avg_exclude_padding;
    return onednn::Pooling(operands_, algorithm, SizesOf(window.kernel), SlidingOf(window),
                           onednn::CpuEngine());
  }

  absl::StatusOr<dnnl::primitive_desc> Reduction() {
    if (Slides(graph_, node_)) {
      const DimSpan all = source_.shape().subspan(2);
      const Dims ones(all.size(), 1);
      const Dims zeros(all.size(), 0);
      return Pooling({Dims(all.begin(), all.end()), ones, ones, zeros, zeros, zeros, ones});
    }
    const Algorithm algorithm = node_.op == "ReduceMax"   ? Algorithm::reduction_max
                                : node_.op == "ReduceSum" ? Algorithm::reduction_sum
                                                          : Algorithm::reduction_mean;
    return onednn::Reduction(operands_, algorithm, onednn::CpuEngine());
  }

  // oneDNN wants three operands of one rank.
  absl::StatusOr<dnnl::primitive_desc> MatMul() {
    Dims a = source_.map().shape;
    Dims b = inputs_[1].layout().map().shape;
    const bool is_matrix = b.size() == 2;
    if (b.size() == 1) b.push_back(1);
    if (b.size() == 2 || a.size() == 1) a = {source_.element_count() / a.back(), a.back()};
    const size_t rank = std::max(a.size(), b.size());
    a.insert(a.begin(), rank - a.size(), 1);
    b.insert(b.begin(), rank - b.size(), 1);
    Dims out = a;
    Dims bias(rank, 1);
    for (size_t i = 0; i + 2 < rank; ++i) out[i] = std::max(a[i], b[i]);
    out.back() = bias.back() = b.back();
    TFMT_ASSIGN_OR_RETURN(operands_.source, DescOf(source_, formats_.source, a));
    TFMT_ASSIGN_OR_RETURN(operands_.destination, DescOf(result_, formats_.destination, out));
    TFMT_RETURN_IF_ERROR(SetWeights(is_matrix ? std::nullopt : std::optional(b), bias));
    return onednn::MatMul(operands_, onednn::CpuEngine());
  }

  const Graph& graph_;
  const Node& node_;
  const PrimitiveFormats& formats_;
  std::vector<Tensor> inputs_;
  OpCall call_;
  const Layout& source_;
  const Layout& result_;
  onednn::Operands operands_;
  Primitive primitive_;
};

}  // namespace

bool RunsOnOneDnn(const Graph& graph, const Node& node) {
  if (!Is(graph, node, OpInfo::Kind::kPrimitive)) return false;
  const Layout& result = *graph.value(node.outputs[0]).layout;
  return result.element_count() > 0 &&
         !(node.op.starts_with("Reduce") &&
           result.shape() == graph.value(node.inputs[0]).layout->shape());
}

bool Slides(const Graph& graph, const Node& node) {
  if (node.op != "ReduceMean" && node.op != "ReduceMax")
    return node.op == "Conv" || node.op.ends_with("Pool");
  const int rank = graph.value(node.inputs[0]).layout->rank();
  const std::vector<bool> reduced = *OpCall{node.attributes}.AxisFlags(rank);
  return rank >= 3 && rank <= 5 && !reduced[0] && !reduced[1] &&
         std::count(reduced.begin(), reduced.end(), true) == rank - 2;
}

absl::StatusOr<Primitive> MakePrimitive(const Graph& graph, const Node& node,
                                        const PrimitiveFormats& formats) {
  return onednn::Catching([&] { return PrimitiveMaker(graph, node, formats).Make(); });
}

absl::StatusOr<Primitive> MakePrimitive(const Graph& graph, const Node& node) {
  const size_t own = OwnInputCount(node);
  if (own > 2 && !IsRowMajor(*graph.value(node.inputs[2]).layout))
    return absl::UnimplementedError("its bias is not row-major");
  const auto format = [&](ValueId id) { return FormatOf(graph.value(id)); };
  return MakePrimitive(
      graph, node,
      {format(node.inputs[0]), format(node.inputs[own > 1 ? 1 : 0]), format(node.outputs[0])});
}

}  // namespace tfmt::graph
