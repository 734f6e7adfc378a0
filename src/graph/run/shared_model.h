// What a model's contexts share.

#ifndef TFMT_GRAPH_RUN_SHARED_MODEL_H_
#define TFMT_GRAPH_RUN_SHARED_MODEL_H_

#include <map>
#include <mutex>

#include "tfmt/model.h"

namespace tfmt::graph {

class SharedModel {
 public:
  explicit SharedModel(Graph graph) : graph_(std::move(graph)) {}

  const Graph& graph() const { return graph_; }

  // One of the graph's constants in another layout, made once.
  absl::StatusOr<Tensor> Repack(const Value& constant, const Layout& layout);
  std::vector<std::string> repacked() const;

 private:
  const Graph graph_;
  mutable std::mutex mutex_;
  std::map<std::pair<const void*, std::string>, Tensor> copies_;
  std::vector<std::string> repacked_;
};

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_SHARED_MODEL_H_
