// A graph bound to kernels and memory, for one set of shapes.
//
// Take Reorder -> Conv + Relu -> ReduceMean. The Conv gets a kernel from oneDNN (primitive.h), and
// the other two get plans from the engine (ops/work.h). Each value gets a place in one block of
// memory, which later values use again (arena.h). Since a fused Relu loses NaN, a check of the
// Conv's input goes before it (guards.h). What is left is a list of actions, which a run calls in
// order.

#ifndef TFMT_GRAPH_RUN_SCHEDULE_H_
#define TFMT_GRAPH_RUN_SCHEDULE_H_

#include "graph/ops/work.h"
#include "tfmt/model.h"

namespace tfmt::graph {

// The memory that schedules share if only one of them runs at a time.
struct Workspace {
  Scratch values;
  Scratch temporaries;
};

class Schedule {
 public:
  // Keeps the formats of `graph` if oneDNN has its best kernels for them, and else assigns them
  // anew. Plans for OpenMP's current thread count. A `careful` schedule is slower, and is right for
  // infinities, NaN and numbers close to overflowing.
  static absl::StatusOr<Schedule> Create(const Graph& graph, SharedModel& model,
                                         Workspace& workspace, bool careful);

  // The caller fills these before each run.
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }
  const std::vector<Step>& steps() const { return steps_; }

  // Aborted says that it met a value for which a careful schedule is needed.
  absl::Status Run() const;

 private:
  class Builder;

  std::vector<Action> actions_;
  std::vector<size_t> first_actions_;  // One for each step.
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Step> steps_;
};

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_SCHEDULE_H_
