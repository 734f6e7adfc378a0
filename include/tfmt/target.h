// What a runtime accepts and at what cost, as the passes ask it.

#ifndef TFMT_TARGET_H_
#define TFMT_TARGET_H_

#include <memory>
#include <optional>
#include <vector>

#include "tfmt/graph.h"
#include "tfmt/image2d.h"

#pragma GCC visibility push(default)
namespace tfmt::graph {

// One combination of formats for a node.
struct Choice {
  std::vector<std::optional<Format>> inputs;  // One per input; {} takes whatever format it has.
  Format output = {};
  double cost = 0;  // In the unit of Target::ReorderCost.
};

// A pass calls its target from one thread. The targets below may be shared between threads.
class Target {
 public:
  virtual ~Target() = default;

  // The choices for a node, whose values all have layouts. One with a format that cannot hold its
  // value is ignored, and with none left the node is row-major. Reshapes, transposes and unknown
  // operations follow rules of their own, and are not asked about.
  virtual std::vector<Choice> Choices(const Graph& graph, const Node& node) const = 0;

  // By default the planner's estimate, in CPU cycles. Constants are reordered ahead of time, and
  // layouts with the same addresses not at all, so neither is asked about.
  virtual double ReorderCost(const Layout& from, const Layout& to) const;

  // Whether it runs `fused`, a node with post-ops, as one kernel.
  virtual bool CanFuse(const Graph& /*graph*/, const Node& /*fused*/) const { return false; }

  // Whether its elementwise kernels read and write any mix of formats.
  virtual bool MixesFormats() const { return false; }
};

enum class Activations { kFastest, kBlocked, kChannelsLast };

// oneDNN on this CPU, with tfmt's own kernels for the rest. This is what Model runs. It offers only
// JIT kernels where there are any, and keeps weights that are packed already if one takes them.
std::unique_ptr<Target> OneDnnTarget(Activations activations = Activations::kFastest);

// A mobile GPU whose kernels read Image2D activations and weights. A tensor that would pass its
// limits stays row-major.
absl::StatusOr<std::unique_ptr<Target>> Image2DTarget(const ImageLimits& limits = {});

}  // namespace tfmt::graph
#pragma GCC visibility pop

#endif  // TFMT_TARGET_H_
