// The shapes of the operations that oneDNN runs.

#include "graph/ops/sliding.h"

namespace tfmt::graph {
namespace {

absl::Status CheckWeights(const OpCall& call, int64_t channels) {
  for (const Tensor& input : call.inputs) {
    if (input.dtype() != call.inputs[0].dtype())
      return Invalid("its inputs are ", call.inputs[0].dtype(), " and ", input.dtype());
  }
  if (call.inputs.size() < 3 || call.inputs[2].shape() == Dims{channels}) return absl::OkStatus();
  return Invalid("its bias has shape ", call.inputs[2].shape(), ", not [", channels, "]");
}

absl::StatusOr<Layout> SlidOver(const OpCall& call, std::optional<int64_t> channels) {
  TFMT_ASSIGN_OR_RETURN(const SlidingWindow window, WindowOf(call));
  Dims shape = window.output;
  const Tensor& x = call.inputs[0];
  shape.insert(shape.begin(), {x.shape()[0], channels.value_or(x.shape()[1])});
  return Layout::Create(x.dtype(), shape);
}

absl::StatusOr<Layout> InferPool(const OpCall& call) {
  return call.Has("kernel_shape") ? SlidOver(call, {}) : Invalid("it needs kernel_shape");
}

absl::StatusOr<Layout> InferConv(const OpCall& call) {
  const DimSpan x = call.inputs[0].shape();
  const DimSpan all = call.inputs[1].shape();
  const bool grouped = all.size() == x.size() + 1;
  const DimSpan w = all.subspan(grouped ? 1 : 0);
  const int64_t groups = grouped ? all[0] : 1;
  if (x.size() < 3 || w.size() != x.size() || groups * w[1] != x[1] || x[1] == 0) {
    return Invalid("weights of shape ", all, " do not fit the input ", x);
  }
  TFMT_RETURN_IF_ERROR(CheckWeights(call, groups * w[0]));
  return SlidOver(call, groups * w[0]);
}

absl::StatusOr<Layout> InferMatMul(const OpCall& call) {
  const DimSpan a = call.inputs[0].shape();
  const DimSpan b = call.inputs[1].shape();
  if (a.empty() || b.empty() || a.back() != b[b.size() - std::min<size_t>(b.size(), 2)]) {
    return Invalid("shapes ", a, " and ", b, " do not multiply");
  }
  const auto batch = [](DimSpan shape) {
    return shape.first(std::max<size_t>(shape.size(), 2) - 2);
  };
  TFMT_ASSIGN_OR_RETURN(Dims shape, BroadcastShapes(batch(a), batch(b)));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  TFMT_RETURN_IF_ERROR(CheckWeights(call, b.size() > 1 ? b.back() : 1));
  return Layout::Create(call.inputs[0].dtype(), shape);
}

absl::StatusOr<Layout> InferReduction(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  TFMT_ASSIGN_OR_RETURN(const std::vector<bool> reduced, call.AxisFlags(x.rank()));
  Dims shape = x.layout().map().shape;
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] = reduced[axis] ? 1 : shape[axis];
  return Layout::Create(x.dtype(), shape);
}

absl::StatusOr<Layout> InferSoftmax(const OpCall& call) {
  TFMT_RETURN_IF_ERROR(call.Axis("axis", -1, call.inputs[0].rank()).status());
  return Layout::Create(call.inputs[0].dtype(), call.inputs[0].shape());
}

constexpr OpInfo::Kind kByOneDnn = OpInfo::Kind::kPrimitive;

constexpr OpInfo kPrimitiveOps[] = {
    {"Conv", kByOneDnn, 2, 3, "strides:i,pads:i,dilations:i,auto_pad:s", InferConv},
    {"MatMul", kByOneDnn, 2, 3, "", InferMatMul},
    {"MaxPool", kByOneDnn, 1, 1,
     "kernel_shape:i,strides:i,pads:i,dilations:i,auto_pad:s,ceil_mode:i", InferPool},
    {"AveragePool", kByOneDnn, 1, 1,
     "kernel_shape:i,strides:i,pads:i,dilations:i,auto_pad:s,ceil_mode:i,count_include_pad:i",
     InferPool},
    {"ReduceMean", kByOneDnn, 1, 1, "axes:i", InferReduction},
    {"ReduceMax", kByOneDnn, 1, 1, "axes:i", InferReduction},
    {"ReduceSum", kByOneDnn, 1, 1, "axes:i", InferReduction},
    {"Softmax", kByOneDnn, 1, 1, "axis:i", InferSoftmax},
};

}  // namespace

absl::Span<const OpInfo> PrimitiveOps() { return kPrimitiveOps; }

}  // namespace tfmt::graph
