#include <algorithm>
#include <list>

#include "graph/run/schedule.h"
#include "graph/run/specialize.h"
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

absl::StatusOr<Schedule> PlanFor(SharedModel& model, const Inputs& inputs) {
  const Graph& graph = model.graph();
  TFMT_RETURN_IF_ERROR(CheckShapes(graph, inputs));
  std::vector<Dims> shapes;
  bool as_planned = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    shapes.push_back(inputs[i]->layout().map().shape);
    as_planned = as_planned && shapes[i] == graph.value(graph.inputs()[i]).layout->shape();
  }
  if (as_planned) return Schedule::Create(graph, model);
  TFMT_ASSIGN_OR_RETURN(const Graph resized, Within("for these shapes", Resized(graph, shapes)));
  return Schedule::Create(resized, model);
}

}  // namespace

// A program, and the copies from the caller's inputs into it.
struct PlannedRun {
  bool Suits(const Inputs& inputs) const {
    return threads == ThreadCount() &&
           std::equal(inputs.begin(), inputs.end(), program.inputs().begin(),
                      [](const Tensor* a, const Tensor& b) { return a->shape() == b.shape(); });
  }

  absl::Status CopyIn(size_t i, const Tensor& given) {
    const Tensor& own = program.inputs()[i];
    if (given.quantization() != nullptr) return Reorder(given, own);
    if (!copies[i] || copies[i]->first != given.layout()) {
      TFMT_ASSIGN_OR_RETURN(Plan plan, Plan::Create(given.layout(), own.layout()));
      copies[i].emplace(given.layout(), std::move(plan));
    }
    return copies[i]->second.Run(absl::MakeConstSpan(&given, 1), own);
  }

  Schedule program;
  int threads;
  std::vector<std::optional<std::pair<Layout, Plan>>> copies;
};

struct Context::Impl {
  std::shared_ptr<SharedModel> model;
  Inputs inputs = {};
  std::list<PlannedRun> runs = {};  // The latest first.
};

Context::Context(const Model& model) : impl_(new Impl{model.shared_}) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

absl::StatusOr<absl::Span<const Tensor>> Context::Run(const NamedTensors& inputs) {
  constexpr size_t kKeptRuns = 4;
  auto& [model, matched, runs] = *impl_;
  TFMT_RETURN_IF_ERROR(MatchInputs(model->graph(), inputs, matched));
  const onednn::PlannedThreads threads(ThreadCount());
  auto run = runs.begin();
  while (run != runs.end() && !run->Suits(matched)) ++run;
  if (run == runs.end()) {
    TFMT_ASSIGN_OR_RETURN(Schedule program, PlanFor(*model, matched));
    if (runs.size() == kKeptRuns) runs.pop_back();
    run = runs.insert(runs.end(),
                      {std::move(program), ThreadCount(), {matched.size(), std::nullopt}});
  }
  runs.splice(runs.begin(), runs, run);
  // An earlier output may be fed back, and so lie where another input is about to be written.
  std::vector<Tensor> saved;
  for (size_t i = 1; i < matched.size(); ++i) {
    if (matched[i]->storage().owner != run->program.inputs()[i].storage().owner) continue;
    saved.reserve(matched.size());
    TFMT_ASSIGN_OR_RETURN(Tensor copy, Copy(*matched[i]));
    matched[i] = &saved.emplace_back(std::move(copy));
  }
  for (size_t i = 0; i < matched.size(); ++i) TFMT_RETURN_IF_ERROR(run->CopyIn(i, *matched[i]));
  TFMT_RETURN_IF_ERROR(run->program.Run());
  return absl::MakeConstSpan(run->program.outputs());
}

std::vector<Step> Context::steps() const {
  return impl_->runs.empty() ? std::vector<Step>() : impl_->runs.front().program.steps();
}

}  // namespace tfmt::graph
