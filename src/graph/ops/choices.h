// The formats that a node may have.

#ifndef TFMT_GRAPH_OPS_CHOICES_H_
#define TFMT_GRAPH_OPS_CHOICES_H_

#include <vector>

#include "tfmt/target.h"

namespace tfmt::graph {

// The target's usable choices, or those that follow from the node's own rules; at least one. A
// transpose gets one that moves no bytes for each of `input_formats` that has one.
std::vector<Choice> ChoicesOf(const Graph& graph, const Node& node, const Target& target,
                              absl::Span<const Format> input_formats = {});

// Whether the node's values lie as `choice` wants them.
bool Follows(const Graph& graph, const Node& node, const Choice& choice);

// Whether the target takes the node's formats as they are.
bool Accepts(const Target& target, const Graph& graph, const Node& node);

// The value behind any reorders that cast nothing.
ValueId BehindReorders(const Graph& graph, ValueId value);

// For targets: `format` for the result and the inputs that have its rank and are not broadcast, and
// any for the others.
Choice Uniform(const Graph& graph, const Node& node, Format format, double cost);

// For targets: the bytes that the node reads and writes when its result lies in `format`.
double BytesTouched(const Graph& graph, const Node& node, Format format);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_CHOICES_H_
