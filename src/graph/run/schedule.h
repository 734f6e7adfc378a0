// A graph bound to kernels and memory, for one set of shapes.

#ifndef TFMT_GRAPH_RUN_SCHEDULE_H_
#define TFMT_GRAPH_RUN_SCHEDULE_H_

#include <variant>

#include "graph/run/primitive.h"
#include "graph/run/shared_model.h"
#include "tfmt/plan.h"

namespace tfmt::graph {

class Schedule {
 public:
  // Keeps the formats of `graph` if oneDNN has its best kernels for them, and else assigns them
  // anew. Plans for OpenMP's current thread count.
  static absl::StatusOr<Schedule> Create(const Graph& graph, SharedModel& model);

  // The caller fills these before each run.
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }
  const std::vector<Step>& steps() const { return steps_; }

  absl::Status Run() const;

 private:
  class Builder;

  struct OwnCall {
    Plan plan;
    std::vector<Tensor> inputs;
    Tensor out;
  };
  struct OneDnnCall {
    dnnl::primitive primitive;
    std::vector<dnnl::memory> memories = {};
    std::vector<dnnl_exec_arg_t> arguments = {};
  };

  std::vector<std::variant<OwnCall, OneDnnCall>> calls_;
  std::vector<Storage> kept_;  // What the oneDNN calls point into.
  dnnl::stream stream_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Step> steps_;
};

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_SCHEDULE_H_
