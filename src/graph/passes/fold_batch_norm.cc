#include <algorithm>

#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "tfmt/passes.h"
#include "tfmt/reduce.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

// A convolution or a MatMul, with the scales and shifts after it: result = scale * (x * weights) +
// shift.
class AffineChain {
 public:
  static std::optional<AffineChain> From(const Graph& graph, const Node& node) {
    const auto constant = [&](ValueId id) { return IsConstant(graph.value(id)); };
    if ((!node.op.starts_with("Conv") && node.op != "MatMul") || OpOf(graph, node) == nullptr ||
        !node.post_ops.empty() || node.rewritten || graph.value(node.outputs[0]).scaling ||
        !std::all_of(node.inputs.begin() + 1, node.inputs.end(), constant)) {
      return std::nullopt;
    }
    const Value& weights = graph.value(node.inputs[1]);
    if (!IsFloat(RealType(weights)) || RealType(weights) != RealType(graph.value(node.inputs[0])) ||
        (node.op == "MatMul" && weights.layout->rank() != 2))
      return std::nullopt;
    return AffineChain(graph, node);
  }

  ValueId result() const { return result_; }

  // Takes in `next`, which uses the result, if it scales or shifts each channel by a constant.
  bool Extend(const Node& next) {
    if (next.inputs.size() != 2 || !next.post_ops.empty() ||
        graph_.value(next.outputs[0]).scaling || !Is(graph_, next, OpInfo::Kind::kElementwise))
      return false;
    const bool first = next.inputs[0] == result_;
    const std::optional<Tensor> operand = PerChannel(graph_.value(next.inputs[first ? 1 : 0]));
    if (!operand || ++length_ > kLongest) return false;
    // Rounding a scaled weight or a sum of shifts to a narrow dtype could lose all its digits.
    const Value& weights = graph_.value(node_.inputs[1]);
    const bool narrow = BitWidth(RealType(weights)) < 32;
    if (narrow && (length_ > 1 || node_.inputs.size() > 2)) return false;
    // An infinite weight would give NaN where the operation gives an infinity.
    const Expr size = Abs(next.op == "Div" ? 1 / Expr(*operand) : Expr(*operand));
    if (!AllClose(size - size, 0).value_or(false)) return false;
    if (next.op == "Add" || (next.op == "Sub" && first)) {
      shift_ = next.op == "Add" ? shift_ + *operand : shift_ - *operand;
    } else if (next.op == "Mul" || (next.op == "Div" && first)) {
      if (narrow || IsPacked(weights)) return false;
      const auto apply = [&](const Expr& x) {
        return next.op == "Mul" ? x * *operand : x / *operand;
      };
      scale_ = apply(scale_.value_or(Cast(1, DType::kF64)));
      shift_ = apply(shift_);
    } else {
      return false;
    }
    result_ = next.outputs[0];
    return true;
  }

  absl::Status AddTo(Rewriter& rewriter) const {
    const Value& weights = graph_.value(node_.inputs[1]);
    Node folded = {node_.op,
                   {rewriter.Find(node_.inputs[0]), kNoValue, kNoValue},
                   node_.attributes,
                   {},
                   {result_}};
    TFMT_ASSIGN_OR_RETURN(const Tensor scaled, scale_ ? ScaledWeights() : *weights.data);
    TFMT_ASSIGN_OR_RETURN(const Tensor bias, PerChannelOf(shift_, RealType(weights)));
    const std::string bias_name =
        node_.inputs.size() > 2 ? graph_.value(node_.inputs[2]).name : weights.name + ".bias";
    TFMT_ASSIGN_OR_RETURN(folded.inputs[1], scale_
                                                ? rewriter.graph().AddConstant(weights.name, scaled)
                                                : rewriter.Find(node_.inputs[1]));
    TFMT_ASSIGN_OR_RETURN(folded.inputs[2], rewriter.graph().AddConstant(bias_name, bias));
    return rewriter.Add(std::move(folded));
  }

 private:
  static constexpr int kLongest = 32;

  AffineChain(const Graph& graph, const Node& node)
      : graph_(graph),
        node_(node),
        result_(node.outputs[0]),
        shape_(graph.value(result_).layout->shape()),
        axis_(node.op == "MatMul" ? shape_.size() - 1 : 1),
        shift_(Cast(node.inputs.size() > 2 ? Expr(*graph.value(node.inputs[2]).data) : Expr(0),
                    DType::kF64)) {}

  // The constant as one number, or one per channel, if it is no more than that.
  std::optional<Tensor> PerChannel(const Value& value) const {
    if (!IsConstant(value) || value.layout->shape().size() > shape_.size()) return std::nullopt;
    size_t axis = shape_.size() - value.layout->rank();
    for (const int64_t extent : value.layout->shape()) {
      if (extent != 1 && (axis != axis_ || extent != shape_[axis])) return std::nullopt;
      ++axis;
    }
    const absl::StatusOr<Tensor> flat = Reshape(*value.data, {-1});
    return flat.ok() ? std::optional(*flat) : std::nullopt;
  }

  absl::StatusOr<Tensor> PerChannelOf(const Expr& values, DType dtype) const {
    TFMT_ASSIGN_OR_RETURN(Tensor out, Tensor::Empty(*Layout::Create(dtype, {shape_[axis_]})));
    TFMT_RETURN_IF_ERROR(Evaluate(values, out));
    return out;
  }

  absl::StatusOr<Tensor> ScaledWeights() const {
    const Tensor& weights = *graph_.value(node_.inputs[1]).data;
    // The weights' axes that count channels are the one for groups, if any, and that for outputs.
    Dims shape(weights.rank(), 1);
    const size_t groups = node_.op == "MatMul" ? 0 : shape.size() - shape_.size();
    const bool outputs_first = node_.op == "Conv" || OpCall{node_.attributes}.Int("transB", 0) != 0;
    const size_t outputs = groups + (outputs_first ? 0 : 1);
    if (groups > 0) shape[0] = weights.shape()[0];
    shape[outputs] = weights.shape()[outputs];
    TFMT_ASSIGN_OR_RETURN(
        const Tensor flat,
        PerChannelOf(*scale_, BitWidth(weights.dtype()) > 32 ? DType::kF64 : DType::kF32));
    TFMT_ASSIGN_OR_RETURN(const Tensor scale, Reshape(flat, shape));
    return Evaluate(Cast(weights * scale, weights.dtype()));
  }

  const Graph& graph_;
  const Node& node_;
  ValueId result_;
  DimSpan shape_;
  size_t axis_;
  std::optional<Expr> scale_;
  Expr shift_;
  int length_ = 0;
};

}  // namespace

absl::StatusOr<Graph> FoldBatchNorm(const Graph& graph) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  const std::vector<int> users = OnlyUsers(graph);
  std::vector<bool> folded(graph.nodes().size());
  for (size_t i = 0; i < folded.size(); ++i) {
    if (folded[i]) continue;
    const Node& node = graph.nodes()[i];
    std::optional<AffineChain> chain = AffineChain::From(graph, node);
    while (chain && users[chain->result()] >= 0) {
      const int user = users[chain->result()];
      if (!chain->Extend(graph.nodes()[user])) break;
      folded[user] = true;
    }
    TFMT_RETURN_IF_ERROR(chain && chain->result() != node.outputs[0] ? chain->AddTo(rewriter)
                                                                     : rewriter.Copy(node));
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
