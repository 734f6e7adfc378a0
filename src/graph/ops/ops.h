// The operations that tfmt knows.

#ifndef TFMT_GRAPH_OPS_OPS_H_
#define TFMT_GRAPH_OPS_OPS_H_

#include <string_view>
#include <vector>

#include "core/status.h"
#include "tfmt/expr.h"
#include "tfmt/graph.h"

namespace tfmt::graph {

// Results up to this size are worked out while a graph is built, so that shapes can depend on them.
inline constexpr int64_t kMostKnownElements = 1024;

// An operation's attributes, already checked, and its own inputs. Only the parameters among those
// are sure to have elements.
struct OpCall {
  bool Has(const std::string& key) const { return attributes.contains(key); }
  Dims Ints(const std::string& key, const Dims& otherwise = {}) const;
  int64_t Int(const std::string& key, int64_t otherwise) const;
  double Float(const std::string& key, double otherwise) const;
  std::string Text(const std::string& key, const std::string& otherwise) const;
  // The attribute `key` as an axis of a tensor of `rank`.
  absl::StatusOr<int> Axis(const std::string& key, int64_t otherwise, int rank) const;
  // The attribute "axes" as one flag per axis.
  absl::StatusOr<std::vector<bool>> AxisFlags(int rank) const;
  // The elements of a parameter.
  absl::StatusOr<Dims> Parameter(size_t input) const;

  const Attributes& attributes;
  absl::Span<const Tensor> inputs = {};
};

// Part of running a node with tfmt's kernels.
struct Write {
  Expr value;
  Tensor out;
};
using Writes = absl::StatusOr<std::vector<Write>>;

struct OpInfo {
  enum class Kind {
    kElementwise,
    kReorder,  // A change of format, and with the attribute "to" of dtype.
    kTranspose,
    kReshape,    // Its result is row-major.
    kMovement,   // Any other that only copies elements.
    kPrimitive,  // oneDNN runs it.
  };
  static constexpr size_t kAny = 1 << 20;

  std::string_view name;
  Kind kind;
  size_t least_inputs;
  size_t most_inputs;
  std::string_view attributes;  // "key:T,...", where T is i, f or s.
  // The result's dtype and shape, row-major.
  absl::StatusOr<Layout> (*infer)(const OpCall&);
  Writes (*writes)(const OpCall&, const Tensor& out) = nullptr;
  // A unary one ignores `b`.
  Expr (*formula)(const OpCall&, const Expr& a, const Expr& b) = nullptr;
  // Inputs from this one on say what to do, so they must be known when the graph is built.
  size_t first_parameter = kAny;
};

absl::Span<const OpInfo> ElementwiseOps();
absl::Span<const OpInfo> MovementOps();
absl::Span<const OpInfo> PrimitiveOps();

// Null if tfmt does not know it.
const OpInfo* FindOp(std::string_view name);
// Also null if the node has an input without a layout.
const OpInfo* OpOf(const Graph& graph, const Node& node);
bool Is(const Graph& graph, const Node& node, OpInfo::Kind kind);

// The inputs that are not operands of post-ops.
size_t OwnInputCount(const Node& node);

// The dtype and shape of a known node's result, post-ops included, after checking all about it.
absl::StatusOr<Layout> Infer(const OpInfo& op, const Node& node, absl::Span<const Tensor> inputs);

// How tfmt's kernels run a node that is no primitive, in order.
Writes WritesOf(const Node& node, absl::Span<const Tensor> inputs, const Tensor& out);
// Its result, in new memory.
absl::StatusOr<Tensor> Compute(const Node& node, absl::Span<const Tensor> inputs,
                               const Layout& layout);

// `value` after the node's post-ops from number `first` on. `inputs` are all the node's.
Expr ApplyPostOps(const Node& node, size_t first, Expr value, absl::Span<const Tensor> inputs);

// A tensor of the layout's dtype and shape, for work that reads no element.
Tensor Outline(const Layout& layout);
// The data of a node's inputs, or else their outlines.
std::vector<Tensor> InputsOf(const Graph& graph, const Node& node);

absl::StatusOr<Dims> BroadcastShapes(DimSpan a, DimSpan b);
// A Transpose's order of axes, already checked.
std::vector<int> PermutationOf(const OpCall& call, int rank);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_OPS_H_
