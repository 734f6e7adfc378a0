// What a model's contexts share.

#ifndef TFMT_GRAPH_RUN_SHARED_MODEL_H_
#define TFMT_GRAPH_RUN_SHARED_MODEL_H_

#include <map>
#include <mutex>

#include "graph/run/schedule.h"

namespace tfmt::graph {

// A schedule for the graph's own shapes, made before any context asked for it.
struct EarlySchedule {
  Schedule schedule;
  Workspace workspace;
  int threads;
};

class SharedModel {
 public:
  static absl::StatusOr<std::shared_ptr<SharedModel>> Create(Graph graph);

  // The graph as the user gave it, and as it is run.
  const Graph& graph() const { return graph_; }
  const Graph& runnable() const { return runnable_ ? *runnable_ : graph_; }
  // For each input, whether the shapes of a run depend on its values.
  const std::vector<bool>& shaping() const { return shaping_; }
  bool has_deferred_nodes() const { return has_deferred_nodes_; }

  // `constant` in another layout, made once.
  absl::StatusOr<Tensor> Repack(const Value& constant, const Layout& layout);
  std::vector<std::string> repacked() const;

  // Makes an early schedule if it can. The first context to ask for one gets it.
  void ScheduleEarly(int threads);
  std::optional<EarlySchedule> TakeEarlySchedule();

 private:
  explicit SharedModel(Graph graph) : graph_(std::move(graph)) {}

  const Graph graph_;
  std::optional<Graph> runnable_;
  std::vector<bool> shaping_;
  bool has_deferred_nodes_ = false;
  mutable std::mutex mutex_;
  // Each copy keeps its source, so that no other constant gets that address.
  std::map<std::pair<const void*, std::string>, std::pair<Tensor, Tensor>> copies_;
  std::vector<std::string> repacked_;
  std::optional<EarlySchedule> early_;
};

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_SHARED_MODEL_H_
