// The post-ops of a kernel on 8-bit integers.
//
// Such a kernel turns each sum into a float, applies its post-ops to that, and rounds it into the
// destination. The float need not be the real value: it counts in some unit, from some origin. Take
// Conv | Quantize | Add into a quantized result. The float starts in the unit of the Quantize,
// where rounding and clipping are all that is to do. One linear step takes it to the result's unit,
// and also adds the zero points. The operand's stored integers are then added with one factor.

#ifndef TFMT_GRAPH_RUN_INTEGER_POST_OPS_H_
#define TFMT_GRAPH_RUN_INTEGER_POST_OPS_H_

#include "graph/run/onednn_terms.h"

namespace tfmt::graph {

struct IntegerPostOps {
  PostOpList list = {};
  float unit = 1;                     // The real value of 1 in the float that the list starts from.
  std::optional<size_t> addend = {};  // As for a Primitive.
};

// All the node's post-ops, and the steps that quantize its result as u8 if it has a scaling.
// Nothing if oneDNN lacks one of them.
std::optional<IntegerPostOps> IntegerPostOpsOf(const Graph& graph, const Node& node);

// `scaling` with the same real values in u8, which the kernels work on. It must have 8 bits.
inline Scaling AsUnsigned(const Scaling& scaling) {
  return {DType::kU8, scaling.scale, scaling.zero_point + (scaling.dtype == DType::kS8 ? 128 : 0)};
}

inline bool HasByteScaling(const Value& value) {
  return value.scaling && BitWidth(value.scaling->dtype) == 8;
}

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_INTEGER_POST_OPS_H_
