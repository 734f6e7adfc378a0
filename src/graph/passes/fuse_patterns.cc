#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "tfmt/element.h"
#include "tfmt/passes.h"

namespace tfmt::graph {
namespace {

// Each function looks back from a value, and gives kNoValue if that is not made as it expects. It
// also takes kNoValue, so that a pattern reads as one formula.
class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph) {}

  // x * (1 + Erf(x / sqrt(2))) * 0.5, with the three factors in any order.
  std::optional<Node> Gelu(const Node& last) const {
    for (const int side : {0, 1}) {
      const ValueId inner = Input(last.outputs[0], "Mul", side);
      ValueId factors[] = {Input(inner, "Mul", 0), Input(inner, "Mul", 1),
                           Input(last.outputs[0], "Mul", 1 - side)};
      std::sort(std::begin(factors), std::end(factors));
      do {
        const auto [x, sum, half] = factors;
        const ValueId scaled = Input(Beside(sum, "Add", 1), "Erf", 0);
        const bool divides = IsNumber(Input(scaled, "Div", 1), std::numbers::sqrt2);
        const ValueId argument =
            divides ? Input(scaled, "Div", 0) : Beside(scaled, "Mul", 1 / std::numbers::sqrt2);
        if (x != kNoValue && argument == x && IsNumber(half, 0.5) && SameShape(x, last.outputs[0]))
          return Node{"Gelu", {x}, {}, {}, last.outputs};
      } while (std::next_permutation(std::begin(factors), std::end(factors)));
    }
    return std::nullopt;
  }

  // d / Sqrt(Mean(d * d) + epsilon) * scale, perhaps + bias, where d is x - Mean(x).
  std::optional<Node> LayerNormalization(const Node& last) const {
    const auto [unshifted, bias] = SplitOffRow(last.outputs[0], "Add");
    const auto [quotient, scale] =
        SplitOffRow(bias == kNoValue ? last.outputs[0] : unshifted, "Mul");
    const ValueId centred = Input(quotient, "Div", 0);
    const ValueId x = Input(centred, "Sub", 0);
    const ValueId sum = Input(Input(quotient, "Div", 1), "Sqrt", 0);
    const ValueId squares = MeanOfRows(Input(sum, "Add", 0));
    const std::optional<double> epsilon = NumberOf(Input(sum, "Add", 1));
    const bool squared =
        (Input(squares, "Pow", 0) == centred && IsNumber(Input(squares, "Pow", 1), 2)) ||
        (Input(squares, "Mul", 0) == centred && Input(squares, "Mul", 1) == centred);
    if (x == kNoValue || MeanOfRows(Input(centred, "Sub", 1)) != x || !squared || !epsilon ||
        !SameShape(x, last.outputs[0])) {
      return std::nullopt;
    }
    Node node = {
        "LayerNormalization", {x, scale}, {{"epsilon", std::vector{*epsilon}}}, {}, last.outputs};
    if (bias != kNoValue) node.inputs.push_back(bias);
    return node;
  }

 private:
  ValueId Input(ValueId id, std::string_view op, int input) const {
    if (id == kNoValue || graph_.value(id).producer < 0) return kNoValue;
    const Node& node = graph_.nodes()[graph_.value(id).producer];
    const bool fits = node.op == op && node.post_ops.empty() && OpOf(graph_, node) != nullptr &&
                      IsFloat(graph_.value(id).layout->dtype());
    return fits ? node.inputs[input] : kNoValue;
  }

  bool SameShape(ValueId a, ValueId b) const {
    return graph_.value(a).layout->shape() == graph_.value(b).layout->shape();
  }

  std::optional<double> NumberOf(ValueId id) const {
    if (id == kNoValue || !IsConstant(graph_.value(id)) ||
        graph_.value(id).layout->element_count() != 1) {
      return std::nullopt;
    }
    return GetFlat<double>(*graph_.value(id).data, 0).value_or(NAN);
  }

  // Exporters round these numbers to f32.
  bool IsNumber(ValueId id, double number) const {
    return std::abs(NumberOf(id).value_or(NAN) / number - 1) < 1e-7 &&
           (graph_.value(id).layout->dtype() != DType::kF64 || *NumberOf(id) == number);
  }

  // The operand beside `number`.
  ValueId Beside(ValueId id, std::string_view op, double number) const {
    if (IsNumber(Input(id, op, 0), number)) return Input(id, op, 1);
    return IsNumber(Input(id, op, 1), number) ? Input(id, op, 0) : kNoValue;
  }

  // The two operands, of which the second is a constant as long as the last axis.
  std::pair<ValueId, ValueId> SplitOffRow(ValueId id, std::string_view op) const {
    for (const int side : {0, 1}) {
      const ValueId row = Input(id, op, side);
      if (row != kNoValue && IsConstant(graph_.value(row)) &&
          graph_.value(row).layout->rank() == 1 &&
          graph_.value(row).layout->shape() == graph_.value(id).layout->shape().last(1)) {
        return {Input(id, op, 1 - side), row};
      }
    }
    return {kNoValue, kNoValue};
  }

  // What `id` is the mean of, along its last axis.
  ValueId MeanOfRows(ValueId id) const {
    const ValueId x = Input(id, "ReduceMean", 0);
    if (x == kNoValue) return kNoValue;
    const Dims axes = OpCall{graph_.nodes()[graph_.value(id).producer].attributes}.Ints("axes");
    return axes == Dims{-1} || axes == Dims{graph_.value(x).layout->rank() - 1} ? x : kNoValue;
  }

  const Graph& graph_;
};

}  // namespace

absl::StatusOr<Graph> FusePatterns(const Graph& graph, const Target& target) {
  const std::vector<std::string> wanted = target.Operators();
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  const Matcher matcher(graph);
  for (const Node& node : graph.nodes()) {
    std::optional<Node> fused = matcher.Gelu(node);
    if (!fused) fused = matcher.LayerNormalization(node);
    const bool takes = fused && std::count(wanted.begin(), wanted.end(), fused->op) > 0;
    TFMT_RETURN_IF_ERROR(rewriter.Copy(takes ? *fused : node));
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
