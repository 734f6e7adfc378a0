// A node as a oneDNN primitive.

#ifndef TFMT_GRAPH_RUN_PRIMITIVE_H_
#define TFMT_GRAPH_RUN_PRIMITIVE_H_

#include <optional>
#include <vector>

#include "graph/ops/ops.h"
#include "interop/onednn/support.h"

namespace tfmt::graph {

// Absent ones are left to oneDNN.
struct PrimitiveFormats {
  std::optional<Format> source = {};
  std::optional<Format> weights = {};
  std::optional<Format> destination = {};
};

struct Primitive {
  // From best to worst. kPlain is compiled loops, or a convolution through a matrix product.
  enum class Quality { kJit, kPlain, kReference };

  dnnl::primitive_desc desc;
  Quality quality = Quality::kReference;
  size_t post_ops = 0;  // How many of the node's it does.
  bool sums = false;    // The first of them adds what the destination holds.
  // The result is still to be multiplied by these.
  std::optional<Tensor> factors = {};
};

// Not for an empty result, or a reduction of nothing but axes of extent 1.
bool RunsOnOneDnn(const Graph& graph, const Node& node);

// Whether it is a convolution or a pooling, whose activations may have other formats than
// row-major.
bool Slides(const Graph& graph, const Node& node);

// Its scratchpad is the caller's to give.
absl::StatusOr<Primitive> MakePrimitive(const Graph& graph, const Node& node,
                                        const PrimitiveFormats& formats);

// In the formats that the node's values have.
absl::StatusOr<Primitive> MakePrimitive(const Graph& graph, const Node& node);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_PRIMITIVE_H_
