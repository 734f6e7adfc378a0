#include "base/status.h"
#include "graph/ops/support.h"
#include "tfmt/passes.h"

namespace tfmt::graph {

absl::StatusOr<Graph> Optimize(const Graph& graph, const Target& target) {
  TFMT_ASSIGN_OR_RETURN(Graph next, InferShapes(graph, target));
  TFMT_RETURN_IF_ERROR(CheckForMistakes(next, target));
  TFMT_ASSIGN_OR_RETURN(next, FoldConstants(next));
  TFMT_ASSIGN_OR_RETURN(next, FusePatterns(next, target));
  for (const auto pass : {SimplifyReorders, AbsorbTransposes, FoldConstants, FoldBatchNorm}) {
    TFMT_ASSIGN_OR_RETURN(next, pass(next));
  }
  TFMT_ASSIGN_OR_RETURN(next, FoldQuantization(next, target));
  TFMT_ASSIGN_OR_RETURN(next, FuseElementwise(next, target));
  TFMT_ASSIGN_OR_RETURN(const Assignment assignment, AssignFormats(next, target));
  TFMT_ASSIGN_OR_RETURN(next, InsertReorders(next, assignment));
  TFMT_ASSIGN_OR_RETURN(next, SimplifyReorders(next));
  TFMT_ASSIGN_OR_RETURN(next, PackWeights(next));
  return FuseElementwise(next, target);
}

}  // namespace tfmt::graph
