// What a runtime accepts and at what cost, as the passes ask it. Link tfmt::passes, or for
// OneDnnTarget tfmt::graph.

#ifndef TFMT_TARGET_H_
#define TFMT_TARGET_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tfmt/graph.h"
#include "tfmt/image2d.h"

#pragma GCC visibility push(default)
namespace tfmt::graph {

// One combination of formats for a node.
struct Choice {
  std::vector<std::optional<Format>> inputs;  // One per input; {} takes whatever format it has.
  Format output = {};
  double cost = 0;                         // In the unit of Target::ReorderCost.
  std::vector<Format> other_outputs = {};  // For a node with several results. Row-major by default.
};

// A pass calls its target from one thread. The targets below may be shared between threads.
class Target {
 public:
  virtual ~Target() = default;

  // The choices for a node, whose values all have layouts. Reshapes and transposes follow rules of
  // their own, and an unknown operation is asked about only if it is one of Operators().
  //
  // A choice is ignored if one of its formats cannot hold its value. An encoding can hold only a
  // quantized or encoded constant that converts into it exactly. With no choice left, the node is
  // row-major, but AssignFormats fails if it is the target's own or was offered an encoding.
  virtual std::vector<Choice> Choices(const Graph& graph, const Node& node) const = 0;

  // The cost of a reorder. By default it is the planner's estimate, in CPU cycles. It is not asked
  // about constants, which are reordered ahead of time, or about two layouts with the same
  // addresses.
  virtual double ReorderCost(const Layout& from, const Layout& to) const;

  // Whether it runs `fused`, a node with post-ops, as one kernel.
  virtual bool CanFuse(const Graph& /*graph*/, const Node& /*fused*/) const { return false; }

  // Whether its elementwise kernels read and write any mix of formats.
  virtual bool MixesFormats() const { return false; }

  // The names of the operators that it has besides tfmt's. If it also lists "Gelu" or
  // "LayerNormalization", FusePatterns makes those from their parts.
  virtual std::vector<std::string> Operators() const { return {}; }

  // The dtypes and shapes of the results of a node with one of those operators. The node's inputs
  // all have layouts, and it has no outputs yet. An empty list keeps those that the graph states.
  virtual absl::StatusOr<std::vector<Layout>> InferResults(const Graph& /*graph*/,
                                                           const Node& /*node*/) const {
    return std::vector<Layout>();
  }
};

enum class Activations { kFastest, kBlocked, kChannelsLast };

// oneDNN on this CPU, with tfmt's own kernels for the rest. This is what Model runs. It offers only
// JIT kernels where there are any, and keeps weights that are packed already if one takes them.
std::unique_ptr<Target> OneDnnTarget(Activations activations = Activations::kFastest);

// A mobile GPU whose kernels read Image2D activations and weights. A tensor that would exceed its
// limits stays row-major.
absl::StatusOr<std::unique_ptr<Target>> Image2DTarget(const ImageLimits& limits = {});

}  // namespace tfmt::graph
#pragma GCC visibility pop

#endif  // TFMT_TARGET_H_
