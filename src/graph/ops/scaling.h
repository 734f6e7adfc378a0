// Quantized results, which are the values that have a Scaling.
//
// Operations see the real values of such a result, so each means what it means on floats. These two
// graphs give the same numbers, and FoldQuantization turns the first into the second:
//
//   %a: f32 = Dequantize(%x)
//   %b: f32 = Conv(%a, %w)
//   %y: u8 {scale=0.5, zero_point=3} = Quantize(%b) {scale=0.5, to="u8", zero_point=3}
//
//   %y: u8 {scale=0.5, zero_point=3} = Conv(%x, %w)

#ifndef TFMT_GRAPH_OPS_SCALING_H_
#define TFMT_GRAPH_OPS_SCALING_H_

#include "graph/ops/ops.h"

namespace tfmt::graph {

// Refuses a dtype that is no integer of 8 or 16 bits, a zero point that it cannot hold, and a scale
// so extreme that real values would not lead back to their integers.
absl::Status CheckScaling(const Scaling& scaling);

// The attributes "scale" and "zero_point" as a scaling of `dtype`, and back with "to".
absl::StatusOr<Scaling> ScalingIn(const Attributes& attributes, DType dtype);
Attributes AttributesOf(const Scaling& scaling);
// The scaling that the attributes of a Quantize give.
absl::StatusOr<Scaling> QuantizeScaling(const Attributes& attributes);

// The scaling of the result of a known node, for which the caller asks for `given`.
absl::StatusOr<std::optional<Scaling>> ResultScaling(const Graph& graph, const Node& node,
                                                     const std::optional<Scaling>& given);

// The least and the greatest stored integer, less the zero point.
std::pair<double, double> StepsOf(const Scaling& scaling);

// Whether any input or result of the node has a scaling.
bool HasScaledValues(const Graph& graph, const Node& node);

// Whether the node only leads into quantized values or out of them, or only looks at their shape or
// layout. Every other node with such values needs an integer kernel.
bool NeedsNoIntegerKernel(const Graph& graph, const Node& node);

// Whether it only picks elements of values that all have its result's scaling, so that it can work
// on the stored integers.
bool KeepsCodes(const Graph& graph, const Node& node);

// For a Conv or a MatMul of a quantized result and quantized constant weights: what 1 in the sum of
// the integers' products stands for, as f32 with one number for each output channel. Nothing for
// any other node, or if the weights' scales also vary along another axis.
std::optional<Tensor> UnitsOfSums(const Graph& graph, const Node& node);

// The axes of the weights of such a node that each sum runs along.
std::vector<int> SummedAxes(const Graph& graph, const Node& node);

// WriteNode for a node with scaled values, whose tensors have their quantizations.
absl::Status WriteScaledNode(const Graph& graph, const Node& node, std::vector<Tensor> inputs,
                             const Tensor& out, Work& work);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_SCALING_H_
