// Making a new graph from an old one, node by node.

#ifndef TFMT_GRAPH_OPS_REWRITER_H_
#define TFMT_GRAPH_OPS_REWRITER_H_

#include <vector>

#include "graph/ops/ops.h"

namespace tfmt::graph {

// Value numbers are the old graph's where they are called `old`, and else the new one's.
class Rewriter {
 public:
  // Starts with the old graph's inputs, or with inputs of `shapes` that have no symbols.
  static absl::StatusOr<Rewriter> Start(const Graph& source, absl::Span<const Dims> shapes = {});

  Graph& graph() { return graph_; }

  // What stands for an old value. A constant is copied when it is first asked for.
  ValueId Find(ValueId old);
  void Replace(ValueId old, ValueId with) { new_ids_[old] = with; }

  // Adds `node`, whose inputs are new and whose outputs are old, in the place of those outputs.
  // Those past the end of `formats` keep theirs.
  absl::Status Add(Node node, absl::Span<const Format> formats = {});
  absl::Status AddAs(Node node, absl::Span<const Result> results);
  // The same for a node whose inputs are old too.
  absl::Status Copy(Node node);

  // Adds the outputs, and drops what they do not need.
  absl::StatusOr<Graph> Finish() &&;
  // The same with other values than those that stand for the old outputs.
  absl::StatusOr<Graph> Finish(absl::Span<const ValueId> outputs) &&;

 private:
  explicit Rewriter(const Graph& source)
      : source_(&source), new_ids_(source.values().size(), kNoValue) {}

  const Graph* source_;
  Graph graph_;
  std::vector<ValueId> new_ids_;
};

// The graph without the nodes and constants that no output needs.
absl::StatusOr<Graph> WithoutUnused(Graph graph);

// Why a node that has the name of one of tfmt's operations is foreign. Its inputs must have
// layouts.
absl::Status WhyForeign(const Graph& graph, const Node& node);

// For each value, the one node that uses it if it is used just once and is not an output. Otherwise
// it is -1.
std::vector<int> OnlyUsers(const Graph& graph);

inline bool IsConstant(const Value& value) { return value.data && value.producer < 0; }

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_REWRITER_H_
