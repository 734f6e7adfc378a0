// How a graph lies in an archive, and in text.

#ifndef TFMT_GRAPH_IR_STORAGE_H_
#define TFMT_GRAPH_IR_STORAGE_H_

#include <string_view>

#include "tfmt/graph.h"

namespace tfmt::graph {

// The u8 tensor that holds the text form. No value may have this name.
inline constexpr char kGraphTensor[] = "tfmt.graph";

inline constexpr std::string_view kTextHeader = "tfmt graph 1";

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
