// What a model's contexts share.

#ifndef TFMT_GRAPH_RUN_SHARED_MODEL_H_
#define TFMT_GRAPH_RUN_SHARED_MODEL_H_

#include <map>
#include <mutex>

#include "graph/run/schedule.h"
#include "interop/onednn/version.h"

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
  // The same for `codes`, which are part number `part` of those of `constant`, in a form that
  // oneDNN
  // makes.
  absl::StatusOr<Storage> RepackCodes(const Value& constant, size_t part, const Tensor& codes,
                                      const onednn::Desc& wanted);
  std::vector<std::string> repacked() const;
  // IsModest of a value's data, which it remembers for the model's large constants.
  bool HasModestData(const Value& value);

  // Makes an early schedule if it can. The first context to ask for one gets it.
  void ScheduleEarly(int threads);
  std::optional<EarlySchedule> TakeEarlySchedule();

 private:
  explicit SharedModel(Graph graph) : graph_(std::move(graph)) {}
  void NoteRepacked(const std::string& name);  // Requires the lock.

  const Graph graph_;
  std::optional<Graph> runnable_;
  std::vector<bool> shaping_;
  bool has_deferred_nodes_ = false;
  mutable std::mutex mutex_;
  // Each copy keeps its source, so that no other constant gets that address.
  std::map<std::pair<const void*, std::string>, std::pair<Tensor, Tensor>> copies_;
  // By the name of a constant, with its new form or with its address.
  std::map<std::pair<std::string, std::string>, Storage> codes_;
  std::map<std::pair<std::string, const void*>, bool> modest_;
  std::vector<std::string> repacked_;
  std::optional<EarlySchedule> early_;
};

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_SHARED_MODEL_H_
