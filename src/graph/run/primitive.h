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

// What a kernel on 8-bit integers needs besides its source and its destination.
struct IntegerOperands {
  Tensor weights;  // Bare s8, with the node's axes in oneDNN's order.
  onednn::FloatArguments numbers = {};
  int32_t source_zero_point = 0;  // If it is not 0, the kernel takes it as an argument.
};

struct Primitive {
  // From best to worst. kPlain is compiled loops, or a convolution through a matrix product.
  enum class Quality { kJit, kPlain, kReference };

  // Some kernels go wrong on values that are not finite or are close to overflowing. A fused Relu
  // turns NaN into 0, for example. This says which values they take.
  enum class Takes { kAll, kModestSizes, kModestMaximum };

  dnnl::primitive_desc desc = {};
  dnnl::primitive code = {};  // Generated when it is first needed.
  Quality quality = Quality::kReference;
  Takes takes = Takes::kAll;
  // What it writes. Unless it has `integers`, operands of another dtype and packed ones must be
  // converted to this too.
  DType dtype = DType::kF32;
  Format weights = {};
  bool transposes_weights = false;  // Its weights have the node's output and input axes swapped.
  size_t post_ops = 0;              // How many of the node's it does.
  // The input that one of them adds, which it wants to find in its destination.
  std::optional<size_t> addend = {};
  // A kernel on integers runs once for each of these. With two, the results are added afterwards.
  std::vector<IntegerOperands> integers = {};
};

// Whether oneDNN is asked for the node. It is not for empty tensors, bare integers, f64, or
// sums that are too long for f32. The engine computes those, and any for which oneDNN has no
// kernel.
bool RunsOnOneDnn(const Graph& graph, const Node& node);

// Whether it is a convolution or a pooling, whose activations may have other formats than
// row-major.
bool Slides(const Node& node);

// Whether its second input is weights whose format oneDNN may choose.
bool HasWeights(const Node& node);

// Equal for nodes that differ at most in their formats and in their values' elements. A kernel on
// integers holds its node's scales, so no two nodes that may have one are alike.
std::string SignatureOf(const Graph& graph, const Node& node);

// Makes a kernel on floats, or one that only picks stored integers. The caller must supply its
// scratchpad. With `careful`, a kernel is refused unless it is right for all values.
absl::StatusOr<Primitive> MakePrimitive(const Graph& graph, const Node& node,
                                        const PrimitiveFormats& formats, bool careful = false);

// In the formats that the node's values have, and on integers if it can. Packed weights get the
// format that suits best.
absl::StatusOr<Primitive> MakePrimitiveAsItLies(const Graph& graph, const Node& node, bool careful);

// The best format for the node's weights beside the activations in `formats`.
Format BestWeights(const Graph& graph, const Node& node, PrimitiveFormats formats);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_PRIMITIVE_H_
