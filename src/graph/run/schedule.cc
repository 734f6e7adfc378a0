#include "graph/run/schedule.h"

#include <algorithm>

#include "graph/ir/storage.h"
#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "graph/run/arena.h"
#include "tfmt/passes.h"
#include "tfmt/reorder.h"

namespace tfmt::graph {
namespace {

using Primitives = std::vector<std::optional<Primitive>>;  // One per node.

std::string SignatureOf(const Graph& graph, const Node& node) {
  std::string text = Cat(OperationText(node), FormatOf(graph.value(node.outputs[0])).name());
  for (const ValueId id : node.inputs)
    text += Cat(graph.value(id).layout->dtype(), graph.value(id).layout->shape(),
                FormatOf(graph.value(id)).name());
  return text;
}

// With a `judge`, also refuses a kernel that is no JIT one in formats that it would not choose.
absl::StatusOr<Primitives> MakePrimitives(const Graph& graph, const Target* judge) {
  Primitives primitives(graph.nodes().size());
  std::unordered_map<std::string, size_t> first_alike;  // Models repeat their layers.
  for (size_t i = 0; i < primitives.size(); ++i) {
    const Node& node = graph.nodes()[i];
    if (!RunsOnOneDnn(graph, node)) continue;
    if (const size_t first = first_alike.try_emplace(SignatureOf(graph, node), i).first->second;
        first < i) {
      primitives[i] = primitives[first];
      continue;
    }
    const Value& result = graph.value(node.outputs[0]);
    TFMT_ASSIGN_OR_RETURN(primitives[i],
                          Within(Cat("cannot run ", node.op, " ", Quoted(result.name), " of ",
                                     result.layout->dtype()),
                                 MakePrimitive(graph, node)));
    if (judge != nullptr && primitives[i]->quality != Primitive::Quality::kJit &&
        !Accepts(*judge, graph, node))
      return absl::AbortedError("");
  }
  return primitives;
}

}  // namespace

class Schedule::Builder {
 public:
  Builder(const Graph& graph, SharedModel& model, Primitives primitives)
      : graph_(graph),
        model_(model),
        primitives_(std::move(primitives)),
        tensors_(graph.values().size()) {}

  absl::StatusOr<Schedule> Build() && {
    TFMT_RETURN_IF_ERROR(Allocate());
    program_.stream_ = dnnl::stream(onednn::CpuEngine());
    for (ValueId id = 0; id < std::ssize(tensors_); ++id) {
      TFMT_ASSIGN_OR_RETURN(tensors_[id], Place(id));
      program_.kept_.push_back(tensors_[id]->storage());
    }
    for (size_t i = 0; i < graph_.nodes().size(); ++i)
      TFMT_RETURN_IF_ERROR(AddNode(graph_.nodes()[i], primitives_[i]));
    for (const ValueId id : graph_.inputs()) program_.inputs_.push_back(*tensors_[id]);
    for (const auto& [name, id] : graph_.outputs()) program_.outputs_.push_back(*tensors_[id]);
    return std::move(program_);
  }

 private:
  absl::Status Allocate() {
    std::vector<ValueId> addends(primitives_.size(), kNoValue);
    size_t scratch_bytes = 0;
    for (size_t i = 0; i < primitives_.size(); ++i) {
      if (!primitives_[i]) continue;
      const Node& node = graph_.nodes()[i];
      const ValueId addend = primitives_[i]->sums ? node.inputs[OwnInputCount(node)] : kNoValue;
      if (addend != kNoValue && graph_.value(addend).from_inputs) addends[i] = addend;
      scratch_bytes = std::max(scratch_bytes, primitives_[i]->desc.scratchpad_desc().get_size());
    }
    plan_ = PlanArena(graph_, addends);
    TFMT_ASSIGN_OR_RETURN(arena_, Storage::Allocate(plan_.size_bytes));
    TFMT_ASSIGN_OR_RETURN(scratch_, Storage::Allocate(static_cast<int64_t>(scratch_bytes)));
    program_.kept_ = {scratch_};
    return absl::OkStatus();
  }

  absl::StatusOr<Tensor> Place(ValueId id) {
    const Value& value = graph_.value(id);
    if (value.data) return *value.data;
    if (const Value* source =
            value.producer < 0 ? nullptr : KnownSource(graph_, graph_.nodes()[value.producer])) {
      return IsConstant(*source) ? model_.Repack(*source, *value.layout)
                                 : To(*source->data, *value.layout);
    }
    Storage room = plan_.alias[id] == kNoValue ? arena_ : tensors_[plan_.alias[id]]->storage();
    if (plan_.alias[id] == kNoValue) {
      room.data += plan_.offsets[id];
      room.size_bytes = value.layout->size_bytes();
    }
    return Tensor::Wrap(*value.layout, room);
  }

  absl::Status AddWrite(const Write& write) {
    TFMT_ASSIGN_OR_RETURN(Plan plan, Plan::Create(write.value, write.out));
    program_.calls_.emplace_back(OwnCall{std::move(plan), write.value.tensors(), write.out});
    return absl::OkStatus();
  }

  absl::Status AddNode(const Node& node, const std::optional<Primitive>& primitive) {
    const ValueId id = node.outputs[0];
    const Tensor& out = *tensors_[id];
    if (graph_.value(id).data || KnownSource(graph_, node) != nullptr ||
        out.layout().element_count() == 0)
      return absl::OkStatus();
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(*tensors_[input]);
    Step& step = program_.steps_.emplace_back(Step{graph_.value(id).name, node.op, "view"});
    for (const PostOp& post : node.post_ops) step.op += " + " + post.op;
    if (primitive) {
      step.kernel = primitive->desc.impl_info_str();
      if (OwnInputCount(node) > 1) step.weights_format = inputs[1].format().name();
      return AddPrimitive(node, *primitive, inputs, out);
    }
    if (plan_.alias[id] != kNoValue) return absl::OkStatus();
    step.kernel = "tfmt";
    if (Is(graph_, node, OpInfo::Kind::kPrimitive))
      return AddWrite({ApplyPostOps(node, 0, inputs[0], inputs), out});
    TFMT_ASSIGN_OR_RETURN(const std::vector<Write> writes, WritesOf(node, inputs, out));
    for (const Write& write : writes) TFMT_RETURN_IF_ERROR(AddWrite(write));
    return absl::OkStatus();
  }

  absl::Status AddPrimitive(const Node& node, const Primitive& primitive,
                            const std::vector<Tensor>& inputs, const Tensor& out) {
    const size_t own = OwnInputCount(node);
    if (primitive.sums && plan_.alias[node.outputs[0]] == kNoValue)
      TFMT_RETURN_IF_ERROR(AddWrite({inputs[own], out}));
    const dnnl::primitive_desc& desc = primitive.desc;
    OneDnnCall call = {dnnl::primitive(desc)};
    const auto bind = [&](int argument, void* data) {
      const dnnl::memory& memory = call.memories.emplace_back(
          desc.query_md(dnnl::query::exec_arg_md, argument), onednn::CpuEngine(), data);
      call.arguments.push_back({argument, memory.get()});
    };
    constexpr int kInputArguments[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS};
    for (size_t i = 0; i < own; ++i) bind(kInputArguments[i], inputs[i].data());
    bind(DNNL_ARG_DST, out.data());
    if (desc.scratchpad_desc().get_size() > 0) bind(DNNL_ARG_SCRATCHPAD, scratch_.data);
    program_.calls_.emplace_back(std::move(call));
    if (!primitive.factors && primitive.post_ops == node.post_ops.size()) return absl::OkStatus();
    const Expr result = primitive.factors ? out * *primitive.factors : Expr(out);
    return AddWrite({ApplyPostOps(node, primitive.post_ops, result, inputs), out});
  }

  const Graph& graph_;
  SharedModel& model_;
  Primitives primitives_;
  ArenaPlan plan_;
  Storage arena_;
  Storage scratch_;
  std::vector<std::optional<Tensor>> tensors_;
  Schedule program_;
};

absl::StatusOr<Schedule> Schedule::Create(const Graph& graph, SharedModel& model) {
  const auto build = [&](const Graph& assigned, Primitives primitives) {
    return onednn::Catching(
        [&] { return Builder(assigned, model, std::move(primitives)).Build(); });
  };
  const std::unique_ptr<Target> target = OneDnnTarget();
  if (absl::StatusOr<Primitives> kept = MakePrimitives(graph, target.get()); kept.ok())
    return build(graph, *std::move(kept));
  TFMT_ASSIGN_OR_RETURN(const Assignment assignment, AssignFormats(graph, *target));
  TFMT_ASSIGN_OR_RETURN(const Graph assigned, InsertReorders(graph, assignment));
  TFMT_ASSIGN_OR_RETURN(Primitives primitives, MakePrimitives(assigned, nullptr));
  return build(assigned, std::move(primitives));
}

absl::Status Schedule::Run() const {
  for (const auto& call : calls_) {
    if (const auto* own = std::get_if<OwnCall>(&call)) {
      TFMT_RETURN_IF_ERROR(own->plan.Run(own->inputs, own->out));
      continue;
    }
    // The C function, since the C++ one builds a list of its own for each call.
    const auto& theirs = *std::get_if<OneDnnCall>(&call);
    const dnnl_status_t status =
        dnnl_primitive_execute(theirs.primitive.get(), stream_.get(),
                               static_cast<int>(theirs.arguments.size()), theirs.arguments.data());
    if (status != dnnl_success || dnnl_stream_wait(stream_.get()) != dnnl_success) {
      return absl::InternalError(Cat("oneDNN failed with status ", static_cast<int>(status)));
    }
  }
  return absl::OkStatus();
}

}  // namespace tfmt::graph
