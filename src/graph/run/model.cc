#include <algorithm>
#include <atomic>
#include <future>

#include "graph/ir/storage.h"
#include "graph/ops/layouts.h"
#include "graph/ops/support.h"
#include "graph/run/guards.h"
#include "graph/run/integer_primitive.h"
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

// Verifies an archive's large tensors, on every thread that calls Help.
class LargeTensorChecks {
 public:
  explicit LargeTensorChecks(const Archive& archive) : archive_(archive) {
    if (!archive.Contains(kGraphTensor)) return;
    for (const std::string& name : archive.names()) {
      if (Covers(name)) checks_.emplace_back(name, absl::OkStatus());
    }
  }

  bool empty() const { return checks_.empty(); }

  bool Covers(const std::string& name) const {
    const absl::StatusOr<StoredTensor> stored = archive_.Describe(name);
    return name != kGraphTensor && stored.ok() && stored->total_bytes >= kLeastBytesCheckedLater;
  }

  void Help() {
    for (size_t i = next_++; i < checks_.size(); i = next_++)
      checks_[i].second = archive_.Verify(checks_[i].first);
  }

  // Requires that all helpers are done.
  absl::Status status() const {
    for (const auto& [name, status] : checks_) TFMT_RETURN_IF_ERROR(status);
    return absl::OkStatus();
  }

 private:
  const Archive& archive_;
  std::vector<std::pair<std::string, absl::Status>> checks_;
  std::atomic<size_t> next_ = 0;
};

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
  const auto is_signed = [](const Value& value) {
    return value.scaling && value.scaling->dtype == DType::kS8;
  };
  if (std::ranges::any_of(own.values(), is_signed)) {
    TFMT_ASSIGN_OR_RETURN(model->runnable_, WithUnsignedResults(model->runnable()));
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
  if (copy.storage().data != key.first) NoteRepacked(constant.name);
  // Lowering a deferred node makes constants that nothing else keeps.
  std::erase_if(copies_, [](const auto& entry) {
    return entry.second.second.storage().owner.use_count() == 1;
  });
  copies_.emplace(key, std::pair(copy, source));
  return copy;
}

absl::StatusOr<Storage> SharedModel::RepackCodes(const Value& constant, size_t part,
                                                 const Tensor& codes, const onednn::Desc& wanted) {
  const std::pair key = {constant.name, Cat(part, onednn::BytesOf(wanted))};
  const std::lock_guard lock(mutex_);
  if (const auto found = codes_.find(key); found != codes_.end()) return found->second;
  TFMT_ASSIGN_OR_RETURN(const Storage packed, onednn::PackByOneDnn(codes, wanted));
  NoteRepacked(constant.name);
  return codes_[key] = packed;
}

void SharedModel::NoteRepacked(const std::string& name) {
  if (std::ranges::count(repacked_, name) == 0) repacked_.push_back(name);
}

bool SharedModel::HasModestData(const Value& value) {
  if (value.layout->element_count() <= kMostKnownElements) return IsModest(*value.data);
  const std::lock_guard lock(mutex_);
  const auto [found, is_new] = modest_.try_emplace({value.name, value.data->storage().data});
  if (is_new) found->second = IsModest(*value.data);
  return found->second;
}

std::vector<std::string> SharedModel::repacked() const {
  const std::lock_guard lock(mutex_);
  return repacked_;
}

void SharedModel::ScheduleEarly(int threads) {
  if (has_deferred_nodes_) return;
  const onednn::PlannedThreads planned(threads);
  Workspace workspace;
  absl::StatusOr<Schedule> schedule = Schedule::Create(runnable(), *this, workspace, false);
  // A run that has these shapes will meet the same error.
  if (schedule.ok()) early_ = {*std::move(schedule), std::move(workspace), threads};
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
  if (!options.map || options.checksums != Checksums::kOnFirstAccess) {
    TFMT_ASSIGN_OR_RETURN(Graph graph, LoadGraph(path, options));
    return Within(Quoted(path), Create(std::move(graph)));
  }
  OpenOptions unchecked = options;
  unchecked.checksums = Checksums::kNever;
  TFMT_ASSIGN_OR_RETURN(const Archive archive, Archive::Open(path, unchecked));
  LargeTensorChecks checks(archive);
  const int threads = ThreadCount();
  // One more thread reads the graph and makes its kernels, while the usual ones verify the weights.
  const auto prepare = [&]() -> absl::StatusOr<Model> {
    TFMT_ASSIGN_OR_RETURN(
        Graph graph, GraphIn(archive, path, [&](const std::string& name) -> absl::StatusOr<Tensor> {
          if (!checks.Covers(name)) TFMT_RETURN_IF_ERROR(archive.Verify(name));
          return archive.Get(name);
        }));
    TFMT_ASSIGN_OR_RETURN(Model model, Within(Quoted(path), Create(std::move(graph))));
    if (!checks.empty()) model.shared_->ScheduleEarly(threads);
    if (threads == 1) checks.Help();
    return model;
  };
  std::future<absl::StatusOr<Model>> prepared = std::async(prepare);
#pragma omp parallel num_threads(threads)
  checks.Help();
  absl::StatusOr<Model> model = prepared.get();
  TFMT_RETURN_IF_ERROR(checks.status());
  return model;
}

const Graph& Model::graph() const { return shared_->graph(); }
std::vector<std::string> Model::repacked() const { return shared_->repacked(); }

}  // namespace tfmt::graph
