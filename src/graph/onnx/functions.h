// A model's nodes, with each call of one of its own functions replaced by that function's nodes.
// ONNX has an inliner only since 1.15, and Debian 12 has 1.12.

#ifndef TFMT_GRAPH_ONNX_FUNCTIONS_H_
#define TFMT_GRAPH_ONNX_FUNCTIONS_H_

#include <onnx/onnx_pb.h>

#include <deque>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"

namespace tfmt::graph {

struct FlatNodes {
  struct Entry {
    const ::onnx::NodeProto* node;
    int64_t opset;  // Of ONNX's own domain, in the model or the function that has the node.
  };

  std::vector<Entry> entries;
  std::deque<::onnx::NodeProto> made;  // The nodes that are not the model's own.
};

// Calls of an operation for which `keeps` is true stay as they are.
absl::StatusOr<FlatNodes> InlineFunctions(const ::onnx::ModelProto& model,
                                          const std::function<bool(const std::string&)>& keeps);

// Moves each node after those that it reads, and otherwise keeps their order. ONNX requires that
// order, but ONNX Runtime's own tools do not always write it.
void SortByNeeds(FlatNodes& nodes);

// Calls `use` for each name that the node reads, those in its subgraphs too.
void ForEachRead(const ::onnx::NodeProto& node, const std::function<void(const std::string&)>& use);

// The node's operation, after its domain unless that is ONNX's own.
std::string OperationOf(const ::onnx::NodeProto& node);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_ONNX_FUNCTIONS_H_
