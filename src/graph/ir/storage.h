// How a graph lies in an archive, and in text.
//
// A graph is stored as ordinary tensors, so the file format knows nothing of graphs. Each constant
// is the tensor of its name, and the tensor "tfmt.graph" holds one line for each value:
//
//   tfmt graph 1
//   input %x: f32[1,3,8,8] strided
//   constant %w: f32[8,3,3,3] Ohwi8o
//   %y: f32[1,8,6,6] nChw8c = Conv(%x, %w) | Relu(_)
//   output scores = %y
//
// The parser adds each line to a new Graph through the public functions. Those infer every shape
// again, so a damaged file gets the same checks as a graph that a program builds.

#ifndef TFMT_GRAPH_IR_STORAGE_H_
#define TFMT_GRAPH_IR_STORAGE_H_

#include <string_view>

#include "tfmt/graph.h"

namespace tfmt::graph {

// The u8 tensor that holds the text form. No value may have this name.
inline constexpr char kGraphTensor[] = "tfmt.graph";

// The text starts with this and a version. Version 2 is written only for a graph that needs it, so
// that release 1.1 reads every graph that it can, and refuses the others.
inline constexpr std::string_view kTextHeader = "tfmt graph ";
inline constexpr std::string_view kOperationsOfVersion2 =
    " AsIntegers AsQuantized Cos Dequantize Quantize ScatterND Silu Sin ";
// How the text marks Node::rewritten.
inline constexpr char kRewrittenAttribute[] = "tfmt.rewritten";

// The graph in the archive at `path`. `get` reads one of its tensors.
absl::StatusOr<Graph> GraphIn(const Archive& archive, const std::string& path,
                              const std::function<absl::StatusOr<Tensor>(const std::string&)>& get);

// Names of these need no quotes in the text form.
inline bool IsWordLetter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
         std::string_view("_./+-").find(c) != std::string_view::npos;
}

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_IR_STORAGE_H_
