#include <algorithm>
#include <numeric>

#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "tfmt/passes.h"

namespace tfmt::graph {
namespace {

using Order = std::vector<int>;

// Transposing by `first` and then by `second`. An empty order changes nothing.
Order Composed(const Order& first, const Order& second) {
  Order both = second.empty() ? first : second;
  for (int& axis : both) axis = first.empty() || second.empty() ? axis : first[axis];
  return std::is_sorted(both.begin(), both.end()) ? Order() : both;
}

Order Inverse(const Order& order) {
  Order inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

// Each old value is held as a transpose of a new one, which is made only if a node insists.
class TransposeAbsorber {
 public:
  TransposeAbsorber(const Graph& graph, Rewriter rewriter)
      : graph_(graph), rewriter_(std::move(rewriter)), pending_(graph.values().size()) {}

  absl::StatusOr<Graph> Run() && {
    for (const Node& node : graph_.nodes()) TFMT_RETURN_IF_ERROR(Visit(node));
    std::vector<ValueId> outputs;
    for (const auto& [name, old] : graph_.outputs()) {
      TFMT_ASSIGN_OR_RETURN(outputs.emplace_back(), Made(old, {}));
    }
    return std::move(rewriter_).Finish(outputs);
  }

 private:
  absl::Status Visit(Node node) {
    const ValueId result = node.outputs[0];
    if (Is(graph_, node, OpInfo::Kind::kTranspose)) {
      const ValueId input = node.inputs[0];
      pending_[result] = Composed(pending_[input], PermutationOf({node.attributes}, RankOf(input)));
      origin_[result] = origin_.contains(input) ? origin_[input] : input;
      rewriter_.Replace(result, rewriter_.Find(input));
      return absl::OkStatus();
    }
    // The blocks of an encoding run along its rows, so a transpose could only decode it.
    if (node.op == "MatMul" && OpOf(graph_, node) != nullptr && RankOf(node.inputs[1]) == 2 &&
        !pending_[node.inputs[1]].empty() && !node.attributes.contains("transB") &&
        rewriter_.graph().value(rewriter_.Find(node.inputs[1])).layout->is_encoded()) {
      node.attributes["transB"] = Dims{1};
      node.inputs[1] = origin_[node.inputs[1]];
    }
    Order order = OrderToKeep(node);
    if (!order.empty() && !RenumberAxes(node, order)) order.clear();
    const size_t parameters = order.empty() ? OpInfo::kAny : FindOp(node.op)->first_parameter;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      TFMT_ASSIGN_OR_RETURN(node.inputs[i],
                            Made(node.inputs[i], i < parameters ? Inverse(order) : Order()));
    }
    pending_[result] = order;
    return rewriter_.Add(std::move(node), std::vector<Format>(order.empty() ? 0 : 1));
  }

  int RankOf(ValueId old) const { return graph_.value(old).layout->rank(); }

  // That of the input which was computed last, so that a residual branch follows the main one.
  Order OrderToKeep(const Node& node) {
    if (OpOf(graph_, node) == nullptr) return {};
    ValueId latest = kNoValue;
    for (const ValueId input : node.inputs) {
      if (!graph_.value(input).from_inputs || RankOf(input) != RankOf(node.outputs[0])) continue;
      if (latest == kNoValue || rewriter_.Find(input) > rewriter_.Find(latest)) latest = input;
    }
    return latest == kNoValue ? Order() : pending_[latest];
  }

  // Makes the node work on values that are still to be transposed by `order`, if it can.
  bool RenumberAxes(Node& node, const Order& order) const {
    const int rank = static_cast<int>(order.size());
    const OpCall call = {node.attributes};
    if (node.op == "Concat" || node.op == "Chunk") {
      node.attributes["axis"] = Dims{order[*call.Axis("axis", 0, rank)]};
    } else if (node.op == "Pad" && node.inputs.size() == 1) {
      const Dims old = call.Ints("pads");
      Dims pads = old;
      for (int i = 0; i < 2 * rank; ++i) pads[order[i % rank] + i / rank * rank] = old[i];
      node.attributes["pads"] = pads;
    } else if (node.op.starts_with("Reduce")) {
      Dims axes = call.Ints("axes");
      for (int64_t& axis : axes) axis = order[*call.Axis("", axis, rank)];
      node.attributes["axes"] = axes;
    } else {
      return Is(graph_, node, OpInfo::Kind::kElementwise) ||
             (Is(graph_, node, OpInfo::Kind::kReorder) && !IsPureReorder(graph_, node));
    }
    return true;
  }

  // The old value, transposed by `order` after it has been given that rank.
  absl::StatusOr<ValueId> Made(ValueId old, const Order& order) {
    if (old == kNoValue) return old;
    const std::string& name = graph_.value(old).name;
    if (order.empty() || RankOf(old) == std::ssize(order))
      return Transposed(rewriter_.Find(old), Composed(pending_[old], order), name);
    TFMT_ASSIGN_OR_RETURN(const ValueId narrow, Made(old, {}));
    if (RankOf(old) == 0) return narrow;
    Dims added(order.size() - RankOf(old));
    std::iota(added.begin(), added.end(), 0);
    TFMT_ASSIGN_OR_RETURN(const ValueId wide,
                          rewriter_.graph().Add("Unsqueeze", {narrow}, {{"axes", added}}, {name}));
    return Transposed(wide, order, name);
  }

  absl::StatusOr<ValueId> Transposed(ValueId value, const Order& order, const std::string& name) {
    if (order.empty()) return value;
    const auto [found, is_new] = made_.try_emplace({value, order}, kNoValue);
    if (!is_new) return found->second;
    const Value& own = rewriter_.graph().value(value);
    // One that follows from constants and shapes stays row-major, and so stays known.
    const Format format = own.data || !own.from_inputs
                              ? Format()
                              : TransposedFormat(*own.layout, order).value_or(Format());
    TFMT_ASSIGN_OR_RETURN(
        found->second,
        rewriter_.graph().Add("Transpose", {value}, {{"perm", Dims(order.begin(), order.end())}},
                              {name, format}));
    return found->second;
  }

  const Graph& graph_;
  Rewriter rewriter_;
  std::vector<Order> pending_;
  std::map<ValueId, ValueId> origin_;  // The old value before each chain of transposes.
  std::map<std::pair<ValueId, Order>, ValueId> made_;
};

}  // namespace

absl::StatusOr<Graph> AbsorbTransposes(const Graph& graph) {
  TFMT_ASSIGN_OR_RETURN(Rewriter rewriter, Rewriter::Start(graph));
  return TransposeAbsorber(graph, std::move(rewriter)).Run();
}

}  // namespace tfmt::graph
