#include "graph/run/schedule.h"

#include <algorithm>

#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "graph/ops/scaling.h"
#include "graph/run/arena.h"
#include "graph/run/bound_kernel.h"
#include "graph/run/guards.h"
#include "graph/run/shared_model.h"
#include "tfmt/passes.h"
#include "tfmt/quantization.h"
#include "tfmt/reorder.h"

namespace tfmt::graph {

// One per node, and null where the engine computes. Models repeat their layers, which then share
// one.
using Kernels = std::vector<std::shared_ptr<Primitive>>;

namespace {

std::string SignatureWithFormats(const Graph& graph, const Node& node) {
  const Layout& result = *graph.value(node.outputs[0]).layout;
  std::string text = Cat(SignatureOf(graph, node), result.shape(), result.format().name());
  for (const ValueId id : node.inputs) text += " " + FormatOf(graph.value(id)).name();
  return text;
}

// With a `judge`, gives nothing if a node has no JIT kernel and is in formats that the judge would
// not choose.
std::optional<Kernels> ChooseKernels(const Graph& graph, const Target* judge, bool careful) {
  Kernels kernels;
  std::unordered_map<std::string, std::shared_ptr<Primitive>> known;
  for (const Node& node : graph.nodes()) {
    kernels.emplace_back();
    if (!RunsOnOneDnn(graph, node)) continue;
    const auto [found, is_new] = known.try_emplace(SignatureWithFormats(graph, node));
    if (is_new) {
      absl::StatusOr<Primitive> primitive = MakePrimitiveAsItLies(graph, node, careful);
      const bool fast = primitive.ok() && primitive->quality == Primitive::Quality::kJit;
      if (judge != nullptr && !fast && !Accepts(*judge, graph, node)) return std::nullopt;
      if (primitive.ok()) found->second = std::make_shared<Primitive>(*std::move(primitive));
    }
    kernels.back() = found->second;
  }
  return kernels;
}

}  // namespace

class Schedule::Builder {
 public:
  Builder(const Graph& graph, SharedModel& model, Workspace& workspace, Kernels kernels)
      : graph_(graph),
        model_(model),
        workspace_(workspace),
        kernels_(std::move(kernels)),
        tensors_(graph.values().size()),
        guards_(graph, [&](const Value& value) { return model.HasModestData(value); }),
        work_(workspace.temporaries, schedule_.actions_) {}

  absl::StatusOr<Schedule> Build() && {
    TFMT_RETURN_IF_ERROR(Allocate());
    for (ValueId id = 0; id < std::ssize(tensors_); ++id) {
      TFMT_ASSIGN_OR_RETURN(tensors_[id], Place(id));
    }
    for (size_t i = 0; i < graph_.nodes().size(); ++i) {
      const Node& node = graph_.nodes()[i];
      workspace_.temporaries.Reset();
      work_.SharePlans(nullptr);
      if (const absl::Status status = AddNode(node, kernels_[i].get()); !status.ok())
        return Within(Cat("cannot run ", node.op, " ", Quoted(graph_.value(node.outputs[0]).name)),
                      status);
      guards_.Pass(node);
    }
    for (const ValueId id : graph_.inputs()) schedule_.inputs_.push_back(*tensors_[id]);
    for (const auto& [name, id] : graph_.outputs()) {
      TFMT_ASSIGN_OR_RETURN(Tensor output, Unpacked(id));
      schedule_.outputs_.push_back(std::move(output));
    }
    return std::move(schedule_);
  }

 private:
  absl::Status Allocate() {
    std::vector<ValueId> addends(kernels_.size(), kNoValue);
    for (size_t i = 0; i < kernels_.size(); ++i) {
      const Node& node = graph_.nodes()[i];
      if (kernels_[i] == nullptr || !kernels_[i]->addend) continue;
      const ValueId addend = node.inputs[*kernels_[i]->addend];
      if (graph_.value(addend).from_inputs) addends[i] = addend;
    }
    plan_ = PlanArena(graph_, addends);
    workspace_.values.Reset();
    TFMT_ASSIGN_OR_RETURN(arena_, workspace_.values.Take(plan_.size_bytes));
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
    TFMT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Wrap(*value.layout, room));
    if (!value.scaling) return tensor;
    TFMT_ASSIGN_OR_RETURN(const Quantization quantization,
                          Quantization::PerTensor(value.scaling->scale, value.scaling->zero_point));
    return tensor.WithQuantization(quantization);
  }

  // A value as `dtype` in `format`. A constant is converted once, and anything else in each run.
  absl::StatusOr<Tensor> Converted(ValueId id, DType dtype, Format format) {
    const Value& value = graph_.value(id);
    if (!IsPacked(value) && value.layout->dtype() == dtype) return *tensors_[id];
    TFMT_ASSIGN_OR_RETURN(const Layout layout,
                          Layout::Create(dtype, value.layout->shape(), format));
    if (IsConstant(value)) return model_.Repack(value, layout);
    TFMT_ASSIGN_OR_RETURN(Tensor copy, work_.Temporary(dtype, layout.shape(), format));
    TFMT_RETURN_IF_ERROR(work_.Write(*tensors_[id], copy));
    return copy;
  }

  absl::StatusOr<Tensor> Unpacked(ValueId id) {
    return Converted(id, RealType(graph_.value(id)), Format());
  }

  absl::Status AddNode(const Node& node, Primitive* kernel) {
    const ValueId id = node.outputs[0];
    const Tensor& out = *tensors_[id];
    if (graph_.value(id).data || KnownSource(graph_, node) != nullptr ||
        out.layout().element_count() == 0) {
      return absl::OkStatus();
    }
    schedule_.first_actions_.push_back(schedule_.actions_.size());
    Step& step = schedule_.steps_.emplace_back(Step{graph_.value(id).name, node.op, "view"});
    for (const PostOp& post : node.post_ops) step.op += " + " + post.op;
    if (kernel == nullptr && plan_.alias[id] != kNoValue) return absl::OkStatus();
    // A kernel's own operands are converted for it, and a Gather decodes only what it picks.
    const size_t left = kernel != nullptr ? OwnInputCount(node) : node.op == "Gather" ? 1 : 0;
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) {
      const bool as_it_is = inputs.size() < left || graph_.value(input).scaling;
      TFMT_ASSIGN_OR_RETURN(Tensor tensor, as_it_is ? *tensors_[input] : Unpacked(input));
      inputs.push_back(std::move(tensor));
    }
    step.kernel = kernel != nullptr ? kernel->desc.impl_info_str() : "tfmt";
    if (kernel != nullptr) {
      if (HasWeights(node)) step.weights_format = kernel->weights.name();
      return AddKernel(node, *kernel, inputs, out);
    }
    // The values of parameters are not in a signature.
    if (node.inputs.size() <= FindOp(node.op)->first_parameter)
      work_.SharePlans(&plans_[SignatureWithFormats(graph_, node)]);
    return HasScaledValues(graph_, node) ? WriteScaledNode(graph_, node, inputs, out, work_)
                                         : WriteNode(node, inputs, out, work_);
  }

  absl::Status BindConverted(const Node& node, const Primitive& primitive, BoundKernel& bound) {
    const bool normalizes = node.op == "LayerNormalization";
    const int arguments[] = {DNNL_ARG_SRC, normalizes ? DNNL_ARG_SCALE : DNNL_ARG_WEIGHTS,
                             normalizes ? DNNL_ARG_SHIFT : DNNL_ARG_BIAS};
    for (size_t i = 0; i < OwnInputCount(node); ++i) {
      const Value& input = graph_.value(node.inputs[i]);
      const Format format = i == 1            ? primitive.weights
                            : IsPacked(input) ? Format()
                                              : FormatOf(input);
      TFMT_ASSIGN_OR_RETURN(const Tensor operand,
                            Converted(node.inputs[i], primitive.dtype, format));
      bound.Bind(arguments[i], operand);
    }
    return absl::OkStatus();
  }

  absl::Status BindIntegers(const Node& node, const Primitive& primitive, size_t part,
                            BoundKernel& bound) {
    const IntegerOperands& integers = primitive.integers[part];
    bound.Bind(DNNL_ARG_SRC, *tensors_[node.inputs[0]]);
    for (const auto& [argument, numbers] : integers.numbers) bound.BindList(argument, numbers);
    if (integers.source_zero_point != 0)
      bound.BindList(DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC,
                     std::vector{integers.source_zero_point});
    const onednn::Desc wanted = primitive.desc.weights_desc(0);
    const absl::StatusOr<Layout> layout = onednn::FromDesc(wanted);
    const Value& constant = graph_.value(node.inputs[1]);
    if (layout.ok() && SameBytes(*layout, integers.weights.layout()) &&
        integers.weights.data() == constant.data->data()) {
      bound.Bind(DNNL_ARG_WEIGHTS, integers.weights);
      return absl::OkStatus();
    }
    TFMT_ASSIGN_OR_RETURN(const Storage packed,
                          model_.RepackCodes(constant, part, integers.weights, wanted));
    bound.Bind(DNNL_ARG_WEIGHTS, packed);
    return absl::OkStatus();
  }

  // Adds one call of the kernel, which writes `result`.
  absl::Status AddCall(const Node& node, const Primitive& primitive, size_t part,
                       const Tensor& result) {
    BoundKernel bound(primitive.desc, primitive.code, stream_);
    TFMT_RETURN_IF_ERROR(primitive.integers.empty() ? BindConverted(node, primitive, bound)
                                                    : BindIntegers(node, primitive, part, bound));
    bound.Bind(DNNL_ARG_DST, result);
    if (const auto bytes = static_cast<int64_t>(primitive.desc.scratchpad_desc().get_size());
        bytes > 0) {
      TFMT_ASSIGN_OR_RETURN(const Tensor scratchpad, work_.Temporary(DType::kU8, {bytes}));
      bound.Bind(DNNL_ARG_SCRATCHPAD, scratchpad);
    }
    return work_.Do(std::move(bound));
  }

  absl::Status AddKernel(const Node& node, Primitive& primitive, const std::vector<Tensor>& inputs,
                         const Tensor& out) {
    TFMT_RETURN_IF_ERROR(guards_.Check(node, primitive, inputs, work_));
    if (!primitive.code) primitive.code = dnnl::primitive(primitive.desc);
    const auto temporary = [&] {
      return work_.Temporary(primitive.dtype, out.shape(), out.format());
    };
    const bool widens = primitive.dtype != out.dtype();
    TFMT_ASSIGN_OR_RETURN(const Tensor result, widens ? temporary() : out);
    if (primitive.addend && (widens || plan_.alias[node.outputs[0]] == kNoValue)) {
      const Tensor& addend = inputs[*primitive.addend];
      TFMT_RETURN_IF_ERROR(
          work_.Write(primitive.integers.empty() ? addend : addend.WithoutQuantization(),
                      result.WithoutQuantization()));
    }
    TFMT_RETURN_IF_ERROR(AddCall(node, primitive, 0, result));
    Expr sums = result;
    if (primitive.integers.size() > 1) {
      TFMT_ASSIGN_OR_RETURN(const Tensor rest, temporary());
      TFMT_RETURN_IF_ERROR(AddCall(node, primitive, 1, rest));
      sums = sums + rest;
    } else if (!widens && primitive.post_ops == node.post_ops.size()) {
      return absl::OkStatus();
    }
    return work_.Write(ApplyPostOps(node, primitive.post_ops, sums, inputs), out);
  }

  const Graph& graph_;
  SharedModel& model_;
  Workspace& workspace_;
  Kernels kernels_;
  ArenaPlan plan_;
  Storage arena_;
  std::vector<std::optional<Tensor>> tensors_;
  dnnl::stream stream_{onednn::CpuEngine()};
  std::unordered_map<std::string, std::vector<Plan>> plans_;
  Guards guards_;
  Schedule schedule_;
  Work work_;
};

absl::StatusOr<Schedule> Schedule::Create(const Graph& graph, SharedModel& model,
                                          Workspace& workspace, bool careful) {
  const auto build = [&](const Graph& assigned, Kernels kernels) {
    return onednn::Catching(
        [&] { return Builder(assigned, model, workspace, std::move(kernels)).Build(); });
  };
  const std::unique_ptr<Target> target = OneDnnTarget();
  if (std::optional<Kernels> kept = ChooseKernels(graph, target.get(), careful))
    return build(graph, *std::move(kept));
  TFMT_ASSIGN_OR_RETURN(const Assignment assignment, AssignFormats(graph, *target));
  TFMT_ASSIGN_OR_RETURN(const Graph assigned, InsertReorders(graph, assignment));
  return build(assigned, *ChooseKernels(assigned, nullptr, careful));
}

absl::Status Schedule::Run() const {
  for (size_t i = 0; i < actions_.size(); ++i) {
    const absl::Status status = actions_[i]();
    if (status.ok()) continue;
    const Step& step =
        steps_[std::ranges::upper_bound(first_actions_, i) - first_actions_.begin() - 1];
    return Within(Cat(step.op, " ", Quoted(step.result)), status);
  }
  return absl::OkStatus();
}

}  // namespace tfmt::graph
