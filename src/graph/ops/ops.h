// The operations that tfmt knows.
//
// Each is one row of a table: its name, its attributes, a function that infers its result's shape,
// and how the engine computes it. For example, Concat infers (2,5) from (2,2) and (2,3), and writes
// each input to a slice of the result. So every operation runs in any format and dtype, and oneDNN
// only makes some of them faster.

#ifndef TFMT_GRAPH_OPS_OPS_H_
#define TFMT_GRAPH_OPS_OPS_H_

#include <string_view>
#include <vector>

#include "graph/ops/work.h"
#include "tfmt/graph.h"

namespace tfmt::graph {

// Results up to this size are worked out while a graph is built, so that shapes can depend on them.
inline constexpr int64_t kMostKnownElements = 1024;

// An operation's attributes, already checked, and its own inputs. A parameter is an input that says
// what to do, such as a new shape. Only parameters are sure to have elements before a run.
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
  // The elements of a parameter, which must be integers.
  absl::StatusOr<Dims> Parameter(size_t input) const;
  absl::StatusOr<std::vector<double>> RealParameter(size_t input) const;

  const Attributes& attributes;
  absl::Span<const Tensor> inputs = {};
};

struct OpInfo {
  enum class Kind {
    kElementwise,
    kReorder,  // A change of format, and with the attribute "to" of dtype.
    kTranspose,
    kReshape,    // Its result is row-major.
    kMovement,   // It copies, picks or interpolates elements.
    kPrimitive,  // It combines many elements into each result, and may have post-ops.
  };
  static constexpr size_t kAny = 1 << 20;

  std::string_view name;
  Kind kind;
  size_t least_inputs;
  size_t most_inputs;
  std::string_view attributes;  // As CheckAttributes takes them.
  // The result's dtype and shape, row-major.
  absl::StatusOr<Layout> (*infer)(const OpCall&);
  // How to compute a result that has elements. An elementwise operation has a formula instead.
  absl::Status (*write)(const OpCall&, const Tensor& out, Work&) = nullptr;
  // A unary one ignores `b`.
  Expr (*formula)(const OpCall&, const Expr& a, const Expr& b) = nullptr;
  // Inputs from this one on are parameters.
  size_t first_parameter = kAny;
};

absl::Span<const OpInfo> ElementwiseOps();
absl::Span<const OpInfo> CastOps();
absl::Span<const OpInfo> MovementOps();
absl::Span<const OpInfo> PadOps();
absl::Span<const OpInfo> IndexOps();
absl::Span<const OpInfo> ScatterOps();
absl::Span<const OpInfo> ResizeOps();
absl::Span<const OpInfo> ReductionOps();
absl::Span<const OpInfo> WindowOps();

// Whether `names`, which has a space on each side of each name, has `name`.
inline bool Lists(std::string_view names, std::string_view name) {
  return names.find(Cat(" ", name, " ")) != std::string_view::npos;
}

// Refuses an attribute that `allowed` lacks or gives another type. That is "key:T,...", where T is
// n for a whole number, i for a list of them, f for a number, r for a list of them, or s for text.
absl::Status CheckAttributes(std::string_view allowed, const Attributes& attributes);

// Checks what can be checked without the inputs' shapes.
absl::Status CheckForm(const OpInfo& op, const Attributes& attributes, size_t inputs);

// The names of all operations that tfmt knows.
std::vector<std::string> OpNames();

// Null if tfmt does not know it.
const OpInfo* FindOp(std::string_view name);
// Also null if the node is foreign, or has an input without a layout.
const OpInfo* OpOf(const Graph& graph, const Node& node);
bool Is(const Graph& graph, const Node& node, OpInfo::Kind kind);

// The inputs that are not operands of post-ops.
size_t OwnInputCount(const Node& node);

// The dtype and shape of the result of a node whose name tfmt knows, post-ops included. Checks all
// about the node. Its inputs must have layouts.
absl::StatusOr<Layout> Infer(const Graph& graph, const Node& node);
// The same for the post-ops alone, after an operation that gives `own`.
absl::StatusOr<Layout> InferPostOps(const Graph& graph, const Node& node, Layout own,
                                    bool may_change);

// Computes a known node with the engine. `inputs` are all the node's.
absl::Status WriteNode(const Node& node, absl::Span<const Tensor> inputs, const Tensor& out,
                       Work& work);
// Its result, in new memory.
absl::StatusOr<Tensor> Compute(const Node& node, absl::Span<const Tensor> inputs,
                               const Layout& layout);

// `value` after the node's post-ops from number `first` on.
Expr ApplyPostOps(const Node& node, size_t first, Expr value, absl::Span<const Tensor> inputs);

// A tensor of this dtype and shape, for work that reads no element.
Tensor Outline(DType dtype, DimSpan shape);
bool IsOutline(const Tensor& tensor);
// The data of a node's inputs. One that has none, or is packed, gives its outline.
std::vector<Tensor> InputsOf(const Graph& graph, const Node& node);

absl::StatusOr<Dims> BroadcastShapes(DimSpan a, DimSpan b);
int64_t ProductOf(DimSpan extents);

// Refuses an index that is out of range, and counts a negative one from the end.
absl::StatusOr<int64_t> ResolveIndex(int64_t index, int axis, DimSpan shape);
// A Transpose's order of axes, already checked.
std::vector<int> PermutationOf(const OpCall& call, int rank);
// `tensor` with `count` axes of extent 1 added, the first of which becomes axis `axis`.
absl::StatusOr<Tensor> WithUnitAxes(Tensor tensor, int axis, int count);

// Writes the slices of `source` at `indices` along `axis` to `out`, as ONNX's Gather does. The run
// fails if an index is out of range.
absl::Status WriteTaken(const Tensor& source, int axis, const Tensor& indices, const Tensor& out,
                        Work& work);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_OPS_H_
