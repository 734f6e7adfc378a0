#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "program/promotion.h"
#include "tfmt/element.h"
#include "tfmt/passes.h"

namespace tfmt::graph {
namespace {

// Each function looks back from a value, and gives kNoValue if that is not made as it expects. It
// also takes kNoValue, so that a pattern reads as one formula.
class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph) {}

  // x times a gate that depends on x, and perhaps times a number, with the factors in any order.
  std::optional<Node> GatedActivation(const Node& last) const {
    const ValueId result = last.outputs[0];
    for (const Product& product : ProductsOf(result, 2)) {
      for (size_t side = 0; product.values.size() == 2 && side < 2; ++side) {
        const ValueId x = product.values[side];
        std::optional<Node> node = ActivationOf(x, product.values[1 - side], product.number);
        if (!node || !SameShape(x, result)) continue;
        node->outputs = last.outputs;
        return node;
      }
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
  struct Product {
    double number = 1;
    std::vector<ValueId> values = {};
  };
  // The coefficients of 1, x, x^2 and x^3.
  using Cubic = std::array<double, 4>;

  // Each way to read a value as a product, looking back through at most `depth` nodes.
  std::vector<Product> ProductsOf(ValueId id, int depth) const {
    if (const std::optional<double> number = NumberOf(id)) return {{*number}};
    std::vector<Product> ways = {{1, {id}}};
    if (depth == 0) return ways;
    if (const std::optional<double> divisor = NumberOf(Input(id, "Div", 1))) {
      for (const Product& way : ProductsOf(Input(id, "Div", 0), depth - 1))
        ways.push_back({way.number / *divisor, way.values});
    }
    if (Input(id, "Mul", 0) == kNoValue) return ways;
    for (const Product& left : ProductsOf(Input(id, "Mul", 0), depth - 1)) {
      for (Product way : ProductsOf(Input(id, "Mul", 1), depth - 1)) {
        way.number *= left.number;
        way.values.insert(way.values.end(), left.values.begin(), left.values.end());
        ways.push_back(std::move(way));
      }
    }
    return ways;
  }

  // The activation that is x * gate * number.
  std::optional<Node> ActivationOf(ValueId x, ValueId gate, double number) const {
    const auto is = [&](ValueId id, const Cubic& wanted) {
      const std::optional<Cubic> found = CubicOf(id, x, 6);
      return found && std::ranges::equal(*found, wanted,
                                         [&](double a, double b) { return IsNear(a, b, x); });
    };
    const auto has = [&](const std::string& key, double otherwise, double wanted) {
      const Node& node = graph_.nodes()[graph_.value(gate).producer];
      return IsNear(OpCall{node.attributes}.Float(key, otherwise), wanted, x);
    };
    const double slope = std::sqrt(2 / std::numbers::pi);
    const ValueId curve = Beside(gate, "Add", 1);
    if (number == 0.5 && is(Input(curve, "Erf", 0), {0, 1 / std::numbers::sqrt2}))
      return Node{"Gelu", {x}};
    if (number == 0.5 && is(Input(curve, "Tanh", 0), {0, slope, 0, slope * 0.044715}))
      return Node{"Gelu", {x}, {{"approximate", "tanh"}}};
    if (number == 1 && Input(gate, "Sigmoid", 0) == x) return Node{"Silu", {x}};
    const bool ramp = number == 1 && Input(gate, "HardSigmoid", 0) == x &&
                      has("alpha", 0.2, 1.0 / 6) && has("beta", 0.5, 0.5);
    const bool clip = IsNear(number, 1.0 / 6, x) && is(Input(gate, "Clip", 0), {3, 1}) &&
                      has("min", NAN, 0) && has("max", NAN, 6);
    return ramp || clip ? std::optional(Node{"HardSwish", {x}}) : std::nullopt;
  }

  // The value as a polynomial in `x`, looking back through at most `depth` nodes.
  std::optional<Cubic> CubicOf(ValueId id, ValueId x, int depth) const {
    if (id == x) return Cubic{0, 1};
    if (const std::optional<double> number = NumberOf(id)) return Cubic{*number};
    if (Input(id, "Pow", 0) == x && IsNumber(Input(id, "Pow", 1), 3)) return Cubic{0, 0, 0, 1};
    if (Input(id, "Pow", 0) == x && IsNumber(Input(id, "Pow", 1), 2)) return Cubic{0, 0, 1};
    for (const std::string_view op : {"Add", "Mul", "Div"}) {
      if (depth == 0 || Input(id, op, 0) == kNoValue) continue;
      const std::optional<Cubic> a = CubicOf(Input(id, op, 0), x, depth - 1);
      const std::optional<Cubic> b = a ? CubicOf(Input(id, op, 1), x, depth - 1) : std::nullopt;
      if (b) return Combined(op, *a, *b);
    }
    return std::nullopt;
  }

  static std::optional<Cubic> Combined(std::string_view op, const Cubic& a, Cubic b) {
    Cubic both = {};
    if (op == "Add") {
      std::ranges::transform(a, b, both.begin(), std::plus());
      return both;
    }
    if (op == "Div" && b != Cubic{b[0]}) return std::nullopt;
    if (op == "Div") b[0] = 1 / b[0];
    for (size_t i = 0; i < a.size(); ++i) {
      for (size_t j = 0; j < b.size(); ++j) {
        if (i + j < both.size()) {
          both[i + j] += a[i] * b[j];
        } else if (a[i] * b[j] != 0) {
          return std::nullopt;
        }
      }
    }
    return both;
  }

  // Exporters round their numbers to the dtype of `like`, and may round several on the way to one.
  bool IsNear(double found, double wanted, ValueId like) const {
    const int digits = ValuesIn(RealType(graph_.value(like))).digits;
    return std::abs(found - wanted) <= std::abs(wanted) * std::ldexp(2, -digits);
  }

  ValueId Input(ValueId id, std::string_view op, int input) const {
    if (id == kNoValue || graph_.value(id).producer < 0) return kNoValue;
    const Node& node = graph_.nodes()[graph_.value(id).producer];
    const bool fits = node.op == op && node.post_ops.empty() && !node.rewritten &&
                      OpOf(graph_, node) != nullptr && IsFloat(graph_.value(id).layout->dtype());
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

  bool IsNumber(ValueId id, double number) const { return NumberOf(id) == number; }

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
    std::optional<Node> fused = matcher.GatedActivation(node);
    if (!fused) fused = matcher.LayerNormalization(node);
    const bool takes = fused && std::count(wanted.begin(), wanted.end(), fused->op) > 0;
    TFMT_RETURN_IF_ERROR(rewriter.Copy(takes ? *fused : node));
  }
  return std::move(rewriter).Finish();
}

}  // namespace tfmt::graph
