// The inputs of an ONNX model, and the extents that its symbolic dimensions are planned for.

#ifndef TFMT_GRAPH_ONNX_INPUTS_H_
#define TFMT_GRAPH_ONNX_INPUTS_H_

#include <onnx/onnx_pb.h>

#include <map>

#include "base/status.h"
#include "tfmt/graph.h"

namespace tfmt::graph {

using SymbolExtents = std::map<std::string, int64_t>;

inline std::string Utf8(const std::string& text) { return IsUtf8(text) ? text : Printable(text); }

// Adds `inputs` to the graph, in order. `extents` gains the defaults that were taken. Some
// exporters write 0 for a batch that is not fixed, so an extent of 0 is a symbol. It is planned as
// `empty_batch` on the first axis, and as 0 elsewhere.
absl::Status AddInputs(absl::Span<const ::onnx::ValueInfoProto* const> inputs, int64_t empty_batch,
                       Shapes shapes, SymbolExtents& extents, Graph& graph);

// The dtype and the shape that the model states for a value, if they are whole.
std::optional<Layout> StatedLayout(const ::onnx::ValueInfoProto& info,
                                   const SymbolExtents& extents);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_ONNX_INPUTS_H_
