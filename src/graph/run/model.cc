#include <algorithm>
#include <future>

#include "graph/ir/storage.h"
#include "graph/ops/layouts.h"
#include "graph/ops/support.h"
#include "graph/run/shared_model.h"
#include "graph/run/specialize.h"
#include "interop/onednn/support.h"
#include "tfmt/quantization.h"
#include "tfmt/reorder.h"
#include "tfmt/runtime.h"

namespace tfmt::graph {
namespace {

// Reading a graph looks at the elements of smaller tensors, so those are checked at once.
constexpr int64_t kLeastBytesCheckedLater = 16 << 10;

absl::Status VerifyAll(const Archive& archive, absl::Span<const std::string> names) {
  const onednn::PlannedThreads one(1);
  for (const std::string& name : names) TFMT_RETURN_IF_ERROR(archive.Verify(name));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<SharedModel>> SharedModel::Create(Graph graph) {
  TFMT_RETURN_IF_ERROR(CheckKnown(graph, nullptr));
  std::shared_ptr<SharedModel> model(new SharedModel(std::move(graph)));
  const Graph& own = model->graph_;
  model->shaping_ = ShapingInputs(own);
  model->has_deferred_nodes_ = std::any_of(own.nodes().begin(), own.nodes().end(), IsDeferred);
  if (std::any_of(own.values().begin(), own.values().end(), IsPacked)) {
    TFMT_ASSIGN_OR_RETURN(model->runnable_, WithPackedNodesDone(own));
  }
  return model;
}

absl::StatusOr<Tensor> SharedModel::Repack(const Value& constant, const Layout& layout) {
  const Tensor& source = *constant.data;
  // Quantized constants may share their codes and differ in their scales, but not their names.
  const std::pair<const void*, std::string> key = {
      source.storage().data, Cat(constant.quantized ? constant.name : "", "\n",
                                 constant.layout->ToString(), "\n", layout.ToString())};
  const std::lock_guard lock(mutex_);
  if (const auto found = copies_.find(key); found != copies_.end()) return found->second.first;
  TFMT_ASSIGN_OR_RETURN(Tensor copy,
                        constant.quantized ? Tensor::Empty(layout) : To(source, layout));
  if (constant.quantized) TFMT_RETURN_IF_ERROR(Reorder(source, copy));
  if (copy.storage().data != key.first &&
      std::count(repacked_.begin(), repacked_.end(), constant.name) == 0) {
    repacked_.push_back(constant.name);
  }
  // Lowering a deferred node makes constants that nothing else keeps.
  std::erase_if(copies_, [](const auto& entry) {
    return entry.second.second.storage().owner.use_count() == 1;
  });
  copies_.emplace(key, std::pair(copy, source));
  return copy;
}

std::vector<std::string> SharedModel::repacked() const {
  const std::lock_guard lock(mutex_);
  return repacked_;
}

void SharedModel::ScheduleEarly() {
  if (has_deferred_nodes_) return;
  const onednn::PlannedThreads threads(ThreadCount());
  Workspace workspace;
  absl::StatusOr<Schedule> schedule = Schedule::Create(runnable(), *this, workspace, false);
  // A run that has these shapes will meet the same error.
  if (schedule.ok()) early_ = {*std::move(schedule), std::move(workspace), ThreadCount()};
}

std::optional<EarlySchedule> SharedModel::TakeEarlySchedule() {
  const std::lock_guard lock(mutex_);
  return std::exchange(early_, std::nullopt);
}

absl::StatusOr<Model> Model::Create(Graph graph) {
  TFMT_ASSIGN_OR_RETURN(std::shared_ptr<SharedModel> shared, SharedModel::Create(std::move(graph)));
  return Model(std::move(shared));
}

absl::StatusOr<Model> Model::Open(const std::string& path, const OpenOptions& options) {
  const bool overlaps = options.map && options.checksums == Checksums::kOnFirstAccess;
  OpenOptions own = options;
  if (overlaps) own.checksums = Checksums::kNever;
  TFMT_ASSIGN_OR_RETURN(const Archive archive, Archive::Open(path, own));
  const auto checked_later = [&](const std::string& name) {
    const absl::StatusOr<StoredTensor> stored = archive.Describe(name);
    return name != kGraphTensor && stored.ok() && stored->total_bytes >= kLeastBytesCheckedLater;
  };
  std::vector<std::string> later;
  if (overlaps && archive.Contains(kGraphTensor))
    std::copy_if(archive.names().begin(), archive.names().end(), std::back_inserter(later),
                 checked_later);
  std::future<absl::Status> checked = std::async(VerifyAll, archive, absl::MakeConstSpan(later));
  TFMT_ASSIGN_OR_RETURN(
      Graph graph, GraphIn(archive, path, [&](const std::string& name) -> absl::StatusOr<Tensor> {
        if (overlaps && !checked_later(name)) TFMT_RETURN_IF_ERROR(archive.Verify(name));
        return archive.Get(name);
      }));
  absl::StatusOr<Model> model = Within(Quoted(path), Create(std::move(graph)));
  if (model.ok() && !later.empty()) model->shared_->ScheduleEarly();
  TFMT_RETURN_IF_ERROR(checked.get());
  return model;
}

const Graph& Model::graph() const { return shared_->graph(); }
std::vector<std::string> Model::repacked() const { return shared_->repacked(); }

}  // namespace tfmt::graph
