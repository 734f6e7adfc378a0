// Where a run's values lie in one block of memory.

#ifndef TFMT_GRAPH_RUN_ARENA_H_
#define TFMT_GRAPH_RUN_ARENA_H_

#include <vector>

#include "tfmt/graph.h"

namespace tfmt::graph {

// The constant or known value that `node` reorders, if it does. That is done once, outside the
// arena.
const Value* KnownSource(const Graph& graph, const Node& node);

struct ArenaPlan {
  // Per value: the earlier one whose memory it takes over, or kNoValue.
  std::vector<ValueId> alias;
  std::vector<int64_t> offsets;  // For the others that have no data.
  int64_t size_bytes = 0;
};

// A view shares its input's memory. `addends` has, per node, a value that its kernel wants to find
// in its destination, or kNoValue; the result takes that value's memory if nothing else needs it.
ArenaPlan PlanArena(const Graph& graph, absl::Span<const ValueId> addends);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_ARENA_H_
