#include <algorithm>
#include <cstring>
#include <list>

#include "graph/run/shared_model.h"
#include "graph/run/specialize.h"
#include "interop/onednn/support.h"
#include "tfmt/reorder.h"
#include "tfmt/runtime.h"

namespace tfmt::graph {
namespace {

using Inputs = std::vector<const Tensor*>;  // In the graph's order.

absl::Status MatchInputs(const Graph& graph, const NamedTensors& given, Inputs& inputs) {
  inputs.assign(graph.inputs().size(), nullptr);
  const auto refuse = [&](const auto&... what) {
    std::string names;
    for (const ValueId id : graph.inputs())
      names += Cat(names.empty() ? "" : ", ", Quoted(graph.value(id).name));
    return Invalid(what..., "; the model's inputs are ", names);
  };
  for (const auto& pair : given) {
    const auto found = std::find_if(graph.inputs().begin(), graph.inputs().end(),
                                    [&](ValueId id) { return graph.value(id).name == pair.first; });
    if (found == graph.inputs().end()) return refuse("there is no input ", Quoted(pair.first));
    if (std::exchange(inputs[found - graph.inputs().begin()], &pair.second) != nullptr)
      return refuse("input ", Quoted(pair.first), " is given twice");
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& wanted = graph.value(graph.inputs()[i]);
    if (inputs[i] == nullptr) return refuse("input ", Quoted(wanted.name), " is missing");
    const DType dtype = inputs[i]->quantization() != nullptr ? DType::kF32 : inputs[i]->dtype();
    if (dtype != wanted.layout->dtype() && !(IsFloat(dtype) && IsFloat(wanted.layout->dtype()))) {
      return Invalid("input ", Quoted(wanted.name), " is ", dtype, ", and the model takes ",
                     wanted.layout->dtype());
    }
  }
  return absl::OkStatus();
}

absl::Status CheckShapes(const Graph& graph, const Inputs& inputs) {
  std::map<std::string, int64_t> extents;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& wanted = graph.value(graph.inputs()[i]);
    const DimSpan shape = inputs[i]->shape();
    bool fits = std::ssize(shape) == wanted.layout->rank();
    std::string pattern;
    for (int axis = 0; axis < wanted.layout->rank(); ++axis) {
      const std::string& symbol = wanted.symbols[axis];
      const int64_t planned = wanted.layout->shape()[axis];
      pattern += Cat(axis > 0 ? "," : "", symbol.empty() ? Cat(planned) : Printable(symbol));
      if (const auto set = extents.find(symbol); set != extents.end())
        pattern += Cat("=", set->second);
      fits = fits && shape[axis] == (symbol.empty()
                                         ? planned
                                         : extents.try_emplace(symbol, shape[axis]).first->second);
    }
    if (!fits)
      return Invalid("input ", Quoted(wanted.name), " has shape ", shape, ", and the model takes [",
                     pattern, "]");
  }
  return absl::OkStatus();
}

// The values of the inputs that shapes depend on, as the graph's layouts have them.
using ShapingValues = std::vector<std::optional<Tensor>>;

absl::StatusOr<ShapingValues> ShapingValuesOf(const SharedModel& model, const Inputs& inputs) {
  ShapingValues values;
  for (size_t i = 0; model.has_deferred_nodes() && i < inputs.size(); ++i) {
    if (values.emplace_back(); !model.shaping()[i]) continue;
    const DType dtype = model.graph().value(model.graph().inputs()[i]).layout->dtype();
    TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, inputs[i]->shape()));
    TFMT_ASSIGN_OR_RETURN(values[i], Tensor::Zeros(layout));
    TFMT_RETURN_IF_ERROR(Reorder(*inputs[i], *values[i]));
  }
  return values;
}

absl::StatusOr<Schedule> ScheduleFor(SharedModel& model, const Inputs& inputs,
                                     const ShapingValues& values, Workspace& workspace,
                                     bool careful) {
  const Graph& graph = model.runnable();
  TFMT_RETURN_IF_ERROR(CheckShapes(graph, inputs));
  std::vector<Dims> shapes;
  bool as_planned = !model.has_deferred_nodes();
  for (size_t i = 0; i < inputs.size(); ++i) {
    shapes.push_back(inputs[i]->layout().map().shape);
    as_planned = as_planned && shapes[i] == graph.value(graph.inputs()[i]).layout->shape();
  }
  if (as_planned) return Schedule::Create(graph, model, workspace, careful);
  TFMT_ASSIGN_OR_RETURN(const Graph own,
                        Within("for these shapes", Specialized(graph, shapes, values)));
  return Schedule::Create(own, model, workspace, careful);
}

}  // namespace

// A schedule, what it was made for, and the copies from the caller's inputs into it.
struct PlannedRun {
  bool Suits(const Inputs& inputs, const ShapingValues& given, bool with_care) const {
    const auto same_shape = [](const Tensor* a, const Tensor& b) {
      return a->shape() == b.shape();
    };
    const auto same_bytes = [](const std::optional<Tensor>& a, const std::optional<Tensor>& b) {
      return !a || std::memcmp(a->data(), b->data(), a->layout().size_bytes()) == 0;
    };
    return careful == with_care && threads == ThreadCount() &&
           std::equal(inputs.begin(), inputs.end(), schedule.inputs().begin(), same_shape) &&
           std::equal(given.begin(), given.end(), values.begin(), same_bytes);
  }

  absl::Status CopyIn(size_t i, const Tensor& given) {
    const Tensor& own = schedule.inputs()[i];
    if (given.quantization() != nullptr) return Reorder(given, own);
    if (!copies[i] || copies[i]->first != given.layout()) {
      TFMT_ASSIGN_OR_RETURN(Plan plan, Plan::Create(given.layout(), own.layout()));
      copies[i].emplace(given.layout(), std::move(plan));
    }
    return copies[i]->second.Run(absl::MakeConstSpan(&given, 1), own);
  }

  absl::Status Run(const Inputs& inputs) {
    copies.resize(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) TFMT_RETURN_IF_ERROR(CopyIn(i, *inputs[i]));
    return schedule.Run();
  }

  Schedule schedule;
  int threads;
  ShapingValues values = {};
  bool careful = false;
  std::vector<std::optional<std::pair<Layout, Plan>>> copies = {};
};

struct Context::Impl {
  // Finds or makes the run for `inputs`, and puts it first.
  absl::Status Prepare(const ShapingValues& values, bool careful) {
    constexpr size_t kKeptRuns = 128;
    auto run = runs.begin();
    while (run != runs.end() && !run->Suits(inputs, values, careful)) ++run;
    if (run == runs.end()) {
      TFMT_ASSIGN_OR_RETURN(Schedule schedule,
                            ScheduleFor(*model, inputs, values, workspace, careful));
      if (runs.size() == kKeptRuns) runs.pop_back();
      run = runs.insert(runs.end(), {std::move(schedule), ThreadCount(), values, careful});
    }
    runs.splice(runs.begin(), runs, run);
    return absl::OkStatus();
  }

  // Whether `tensor` is in memory that a run may overwrite.
  bool IsLastOutput(const Tensor& tensor) const {
    const auto shares = [&](const Tensor& output) {
      return output.storage().owner != nullptr && output.storage().owner == tensor.storage().owner;
    };
    return !runs.empty() && std::ranges::any_of(runs.front().schedule.outputs(), shares);
  }

  std::shared_ptr<SharedModel> model;
  Inputs inputs = {};
  Workspace workspace = {};
  std::list<PlannedRun> runs = {};  // The latest first.
  bool has_run = false;
};

Context::Context(const Model& model) : impl_(new Impl{model.shared_}) {
  if (std::optional<EarlySchedule> early = impl_->model->TakeEarlySchedule()) {
    impl_->workspace = std::move(early->workspace);
    impl_->runs.push_back({std::move(early->schedule), early->threads});
  }
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

absl::StatusOr<absl::Span<const Tensor>> Context::Run(const NamedTensors& inputs) {
  Inputs& matched = impl_->inputs;
  TFMT_RETURN_IF_ERROR(MatchInputs(impl_->model->graph(), inputs, matched));
  const onednn::PlannedThreads threads(ThreadCount());
  std::vector<Tensor> saved;
  for (const Tensor*& input : matched) {
    if (!impl_->IsLastOutput(*input)) continue;
    saved.reserve(matched.size());
    TFMT_ASSIGN_OR_RETURN(Tensor copy, Copy(*input));
    input = &saved.emplace_back(std::move(copy));
  }
  TFMT_ASSIGN_OR_RETURN(const ShapingValues values, ShapingValuesOf(*impl_->model, matched));
  for (const bool careful : {false, true}) {
    TFMT_RETURN_IF_ERROR(impl_->Prepare(values, careful));
    impl_->has_run = true;
    const absl::Status status = impl_->runs.front().Run(matched);
    if (status.ok()) break;
    if (careful || !absl::IsAborted(status)) return status;
  }
  return absl::MakeConstSpan(impl_->runs.front().schedule.outputs());
}

std::vector<Step> Context::steps() const {
  return impl_->has_run ? impl_->runs.front().schedule.steps() : std::vector<Step>();
}

}  // namespace tfmt::graph
