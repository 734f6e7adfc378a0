// The formats that a node may have.

#ifndef TFMT_GRAPH_OPS_CHOICES_H_
#define TFMT_GRAPH_OPS_CHOICES_H_

#include <vector>

#include "tfmt/target.h"

namespace tfmt::graph {

// Whether the node's operation is one that tfmt does not know, and that the target declares or one
// of its choices has named.
bool IsTargetsOwn(const Target& target, const Node& node);

// Sets the layouts of `results` to those that the target infers for one of its own nodes. Does
// nothing if an input has no layout.
absl::Status StateResults(const Target& target, const Graph& graph, Node node,
                          std::vector<Result>& results);

// Whether all the node's values have layouts, but for inputs that it leaves out.
bool HasLayouts(const Graph& graph, const Node& node);

// The target's usable choices, or those that follow from the node's own rules; at least one. A
// transpose gets one that moves no bytes for each of
// `input_formats` that has one.
absl::StatusOr<std::vector<Choice>> ChoicesOf(const Graph& graph, const Node& node,
                                              const Target& target,
                                              absl::Span<const Format> input_formats = {});

// The format that `choice` gives result number `i`.
inline Format OutputOf(const Choice& choice, size_t i) {
  return i == 0                             ? choice.output
         : i <= choice.other_outputs.size() ? choice.other_outputs[i - 1]
                                            : Format();
}

// Whether the node's values lie as `choice` wants them, with nothing left to fill or rewrite.
bool Follows(const Graph& graph, const Node& node, const Choice& choice);

// Whether the target takes the node's formats as they are.
bool Accepts(const Target& target, const Graph& graph, const Node& node);

// The value behind any reorders that cast nothing.
ValueId BehindReorders(const Graph& graph, ValueId value);

// For targets: `format` for the result and the inputs that have its rank and are neither broadcast
// nor packed, and any for the others.
Choice Uniform(const Graph& graph, const Node& node, Format format, double cost);

// For targets: the bytes that the node reads and writes when its result lies in `format`.
double BytesTouched(const Graph& graph, const Node& node, Format format);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_CHOICES_H_
