#include "graph/run/integer_post_ops.h"

#include <cmath>

#include "graph/ops/scaling.h"

namespace tfmt::graph {
namespace {

// The kernel's float is real / unit + origin.
struct Measure {
  double unit = 1;
  double origin = 0;
};

class PostOpTranslator {
 public:
  PostOpTranslator(const Graph& graph, const Node& node)
      : graph_(graph),
        node_(node),
        result_(graph.value(node.outputs[0])),
        next_operand_(OwnInputCount(node)) {
    if (result_.scaling)
      stored_ = {result_.scaling->scale,
                 static_cast<double>(AsUnsigned(*result_.scaling).zero_point)};
    now_.unit = made_.unit = FirstUnit();
  }

  std::optional<IntegerPostOps> Run() && {
    if (result_.scaling && !HasByteScaling(result_)) return std::nullopt;
    for (const PostOp& post : node_.post_ops) {
      if (!Append(post)) return std::nullopt;
    }
    // Adding a zero point before rounding would change how ties and near ties round.
    const bool rounds = now_.unit == stored_.unit && now_.origin != stored_.origin;
    if ((rounds && !Round(stored_.unit)) || !MeasureAs(stored_)) return std::nullopt;
    return std::move(made_);
  }

 private:
  static bool Clamps(const PostOp& post) { return post.op == "Relu" || post.op == "Clip"; }

  // The unit of the first step that needs a certain one.
  float FirstUnit() const {
    const auto post = std::ranges::find_if_not(node_.post_ops, Clamps);
    if (post == node_.post_ops.end() || post->op == "Add") return static_cast<float>(stored_.unit);
    return post->op == "Quantize" ? QuantizeScaling(post->attributes)->scale : 1;
  }

  bool MeasureAs(const Measure& next) {
    const double factor = now_.unit / next.unit;
    const double shift = next.origin - now_.origin * factor;
    now_ = next;
    return (factor == 1 && shift == 0) || made_.list.AppendLinear(factor, shift);
  }

  bool Round(double unit) {
    return MeasureAs({unit, 0}) && made_.list.AppendEltwise(dnnl::algorithm::eltwise_round);
  }

  bool Append(const PostOp& post) {
    if (post.op == "Add") return AppendSum(post.operand == PostOp::Operand::kLeft);
    if (post.op == "Quantize") {
      const Scaling scaling = *QuantizeScaling(post.attributes);
      const auto [low, high] = StepsOf(scaling);
      lowest_step_ = low;
      return Round(scaling.scale) && made_.list.AppendClip(low, high);
    }
    if (!Clamps(post)) return MeasureAs({}) && made_.list.AppendActivation(post);
    const OpCall call = {post.attributes};
    const double low = call.Float("min", post.op == "Relu" ? 0 : -INFINITY);
    return made_.list.AppendClip(low / now_.unit + now_.origin,
                                 call.Float("max", INFINITY) / now_.unit + now_.origin);
  }

  // The operand must lie in the destination, so it needs the result's shape and as many bits.
  bool AppendSum(bool operand_is_left) {
    const Value& operand = graph_.value(node_.inputs[next_operand_]);
    if (made_.addend || !result_.scaling || !HasByteScaling(operand) ||
        operand.layout->shape() != result_.layout->shape())
      return false;
    made_.addend = next_operand_++;
    const Scaling added = AsUnsigned(*operand.scaling);
    // The factors and the shift are rounded to f32 in the steps in which ONNX Runtime rounds them.
    // Sums that are nearly ties then mostly round the same way in both.
    const auto own_factor = static_cast<float>(now_.unit / stored_.unit);
    const auto factor = static_cast<float>(added.scale / stored_.unit);
    const auto own_zero = static_cast<float>(now_.origin - lowest_step_);
    const auto zero = static_cast<float>(added.zero_point);
    const float zeros = operand_is_left ? std::fma(factor, zero, own_factor * own_zero)
                                        : std::fma(own_factor, own_zero, factor * zero);
    const float shift = static_cast<float>(stored_.origin) - zeros;
    const double whole_shift = shift - own_factor * lowest_step_;
    if ((own_factor != 1 || whole_shift != 0) && !made_.list.AppendLinear(own_factor, whole_shift))
      return false;
    made_.list.AppendSum(factor);
    now_ = stored_;
    return true;
  }

  const Graph& graph_;
  const Node& node_;
  const Value& result_;
  size_t next_operand_;
  Measure stored_;
  Measure now_;
  double lowest_step_ = 0;  // Of the last Quantize: its lowest integer, less its zero point.
  IntegerPostOps made_;
};

}  // namespace

std::optional<IntegerPostOps> IntegerPostOpsOf(const Graph& graph, const Node& node) {
  return PostOpTranslator(graph, node).Run();
}

}  // namespace tfmt::graph
