// The constants that a choice makes: those that it encodes, fills or rewrites.

#ifndef TFMT_GRAPH_OPS_CONSTANTS_H_
#define TFMT_GRAPH_OPS_CONSTANTS_H_

#include "tfmt/target.h"

namespace tfmt::graph {

// The format that input number `input` gets if `choice` is taken. It is the choice's own, except
// for an encoding that names no axes and is given a convolution's weights. Those are one matrix
// with a row for each output channel, and not a batch of small ones, so the format has a parameter
// more.
std::optional<Format> InputFormatOf(const Graph& graph, const Node& node, const Choice& choice,
                                    size_t input);

// For each input of the node, the constant that takes its place, in the format of `choice`. An
// entry is absent if the input stays or needs only a reorder into a plain format. Refuses an
// encoding that would change a value. `choice` must have a format for each input.
absl::StatusOr<Constants> ConstantsFor(const Graph& graph, const Node& node, const Choice& choice);

// Whether the node's constants have what the fields of `choice` ask for.
bool HasFieldsFilled(const Graph& graph, const Node& node, const Choice& choice);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_CONSTANTS_H_
