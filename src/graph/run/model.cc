#include <algorithm>

#include "core/status.h"
#include "graph/passes/verify.h"
#include "graph/run/shared_model.h"
#include "tfmt/reorder.h"

namespace tfmt::graph {

absl::StatusOr<Tensor> SharedModel::Repack(const Value& constant, const Layout& layout) {
  const std::pair<const void*, std::string> key = {
      constant.data->data(), Cat(constant.layout->ToString(), "\n", layout.ToString())};
  const std::lock_guard lock(mutex_);
  if (const auto found = copies_.find(key); found != copies_.end()) return found->second;
  TFMT_ASSIGN_OR_RETURN(Tensor copy, To(*constant.data, layout));
  if (copy.data() != key.first &&
      std::count(repacked_.begin(), repacked_.end(), constant.name) == 0)
    repacked_.push_back(constant.name);
  return copies_.emplace(key, std::move(copy)).first->second;
}

std::vector<std::string> SharedModel::repacked() const {
  const std::lock_guard lock(mutex_);
  return repacked_;
}

absl::StatusOr<Model> Model::Create(Graph graph) {
  TFMT_RETURN_IF_ERROR(CheckRunnable(graph));
  return Model(std::make_shared<SharedModel>(std::move(graph)));
}

absl::StatusOr<Model> Model::Open(const std::string& path, const OpenOptions& options) {
  TFMT_ASSIGN_OR_RETURN(Graph graph, LoadGraph(path, options));
  return Within(Quoted(path), Create(std::move(graph)));
}

const Graph& Model::graph() const { return shared_->graph(); }
std::vector<std::string> Model::repacked() const { return shared_->repacked(); }

}  // namespace tfmt::graph
