// What a runtime accepts and at what cost, as the passes ask it. Link tfmt::passes, or for
// OneDnnTarget tfmt::graph.

#ifndef TFMT_TARGET_H_
#define TFMT_TARGET_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tfmt/graph.h"
#include "tfmt/image2d.h"

#pragma GCC visibility push(default)
namespace tfmt::graph {

// One entry for each input of a node.
using Constants = std::vector<std::optional<Tensor>>;

// One combination of formats for a node.
struct Choice {
  std::vector<std::optional<Format>> inputs;  // One per input; {} takes whatever format it has.
  Format output = {};
  double cost = 0;                         // In the unit of Target::ReorderCost.
  std::vector<Format> other_outputs = {};  // For a node with several results. Row-major by default.

  // Carried fields of the encodings in `inputs`, each with the number of the constant input that
  // fills it, as in {{"bias", 2}}. A field of integers takes the stored integers of a quantized
  // constant. The node keeps that input.
  std::map<std::string, size_t> fields = {};
  // If the choice is taken, this gets the inputs that are constants, and returns those that replace
  // them. An absent entry changes nothing. The formats and `fields` then apply to what it returns.
  std::function<absl::StatusOr<Constants>(const Constants&)> rewrite = {};
  // Another name for the node, for a `rewrite` after which the old operation would give other
  // results. It is required if a constant changes its shape.
  std::string op = {};
};

// A pass calls its target from one thread. The targets below may be shared between threads.
class Target {
 public:
  virtual ~Target() = default;

  // The choices for a node, whose values all have layouts. Reshapes and transposes follow rules of
  // their own, and an unknown operation is asked about only if it is one of Operators().
  //
  // A choice is ignored if one of its formats cannot hold its value. An encoding can hold only a
  // constant that converts into it exactly. With no choice left, the node is row-major, but
  // AssignFormats fails if it is the target's own or was offered an encoding.
  virtual std::vector<Choice> Choices(const Graph& graph, const Node& node) const = 0;

  // The cost of a reorder. By default it is the planner's estimate, in CPU cycles. It is not asked
  // about constants, which are reordered ahead of time, or about two layouts with the same
  // addresses.
  virtual double ReorderCost(const Layout& from, const Layout& to) const;

  // Whether it runs `fused`, a node with post-ops, as one kernel.
  virtual bool CanFuse(const Graph& /*graph*/, const Node& /*fused*/) const { return false; }

  // Whether it runs `node`, post-ops included, on the values that it has here. Its activations are
  // quantized, and so are the weights of a convolution or a product. Its result is quantized too,
  // unless the model needs floats or the target has declined that form.
  virtual bool HasIntegerKernel(const Graph& /*graph*/, const Node& /*node*/) const {
    return false;
  }

  // Whether its elementwise kernels read and write any mix of formats.
  virtual bool MixesFormats() const { return false; }

  // The names of the operators that it has besides tfmt's. If it also lists "Gelu", "Silu",
  // "HardSwish" or "LayerNormalization", FusePatterns makes those from their parts.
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
