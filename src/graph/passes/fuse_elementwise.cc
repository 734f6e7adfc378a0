#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "graph/ops/scaling.h"
#include "tfmt/passes.h"

namespace tfmt::graph {
namespace {

class Fuser {
 public:
  Fuser(const Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        users_(OnlyUsers(graph)),
        nodes_(graph.nodes().begin(), graph.nodes().end()),
        claimed_(nodes_.size()) {}

  absl::StatusOr<Graph> Run() && {
    // A convolution gains more from a post-op than another elementwise operation would.
    for (const OpInfo::Kind kind : {OpInfo::Kind::kPrimitive, OpInfo::Kind::kElementwise}) {
      for (size_t i = 0; i < nodes_.size(); ++i) {
        const Node& node = graph_.nodes()[i];
        const bool own =
            IsTargetsOwn(target_, node) && node.outputs.size() == 1 && HasLayouts(graph_, node);
        if (!claimed_[i] && !node.rewritten && (own || Is(graph_, node, kind))) GrowChain(i, kind);
      }
    }
    TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph_));
    for (std::optional<Node>& node : nodes_) {
      if (node) TFMT_RETURN_IF_ERROR(rewriter.Copy(*std::move(node)));
    }
    return std::move(rewriter).Finish();
  }

 private:
  // A longer chain would have more operands than a tile has room for.
  static constexpr size_t kMostPostOps = 12;

  // The fused node takes the place of its last part, where all its operands exist.
  void GrowChain(size_t place, OpInfo::Kind kind) {
    const bool mixes = kind == OpInfo::Kind::kElementwise && target_.MixesFormats();
    Node chain = *std::exchange(nodes_[place], std::nullopt);
    claimed_[place] = true;
    while (!graph_.value(chain.outputs[0]).data) {
      const int user = users_[chain.outputs[0]];
      if (user < 0 || claimed_[user]) break;
      const Node& next = graph_.nodes()[user];
      if (mixes && IsPureReorder(graph_, next)) {
        chain.outputs = next.outputs;
      } else if (std::optional<Node> longer = Appended(chain, next, kind)) {
        chain = *std::move(longer);
      } else {
        break;
      }
      place = user;
      claimed_[place] = true;
      nodes_[place].reset();
    }
    for (ValueId& input : chain.inputs) {
      const int producer = mixes ? graph_.value(input).producer : -1;
      if (producer < 0 || users_[input] < 0 || claimed_[producer]) continue;
      const Node& before = graph_.nodes()[producer];
      if (IsPureReorder(graph_, before) && graph_.value(input).from_inputs)
        input = before.inputs[0];
    }
    nodes_[place] = std::move(chain);
  }

  std::optional<Node> Appended(Node chain, const Node& next, OpInfo::Kind kind) const {
    // Those two stay nodes of their own, for FoldQuantization to find.
    const auto converts = [](const Node& node) {
      return Lists(" Quantize Dequantize ", node.op) && !node.foreign;
    };
    if (!Is(graph_, next, OpInfo::Kind::kElementwise) || next.rewritten || converts(chain) ||
        converts(next))
      return std::nullopt;
    const Value& between = graph_.value(chain.outputs[0]);
    const Layout& before = *between.layout;
    const Layout& after = *graph_.value(next.outputs[0]).layout;
    const DType dtype = RealType(between);
    const size_t own = OwnInputCount(next);
    const size_t at =
        std::find(next.inputs.begin(), next.inputs.end(), chain.outputs[0]) - next.inputs.begin();
    // Broadcasting the result so far would compute it several times.
    if (at >= own || !IsFloat(dtype) || RealType(graph_.value(next.outputs[0])) != dtype ||
        after.shape() != before.shape() ||
        (kind == OpInfo::Kind::kPrimitive && after.format() != before.format())) {
      return std::nullopt;
    }
    // A quantized value that is no longer stored is still rounded.
    if (between.scaling) chain.post_ops.push_back({"Quantize", AttributesOf(*between.scaling)});
    using enum PostOp::Operand;
    chain.post_ops.push_back({next.op, next.attributes,
                              own == 1  ? kNone
                              : at == 0 ? kRight
                                        : kLeft});
    chain.post_ops.insert(chain.post_ops.end(), next.post_ops.begin(), next.post_ops.end());
    for (size_t i = 0; i < next.inputs.size(); ++i) {
      if (i != at) chain.inputs.push_back(next.inputs[i]);
    }
    chain.outputs = next.outputs;
    if (chain.post_ops.size() > kMostPostOps || !target_.CanFuse(graph_, chain))
      return std::nullopt;
    if (HasScaledValues(graph_, chain) && !target_.HasIntegerKernel(graph_, chain))
      return std::nullopt;
    return chain;
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<int> users_;
  std::vector<std::optional<Node>> nodes_;
  std::vector<bool> claimed_;
};

}  // namespace

absl::StatusOr<Graph> FuseElementwise(const Graph& graph, const Target& target) {
  return Fuser(graph, target).Run();
}

}  // namespace tfmt::graph
