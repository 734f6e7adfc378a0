// The operations that sum or compare along whole axes. The engine adds floats in f64, so its sums
// stay accurate however long they are.

#include <algorithm>
#include <cmath>

#include "graph/ops/formulas.h"
#include "graph/ops/sliding.h"
#include "program/promotion.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

absl::StatusOr<Layout> InferReduction(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  TFMT_ASSIGN_OR_RETURN(const std::vector<bool> reduced, call.AxisFlags(x.rank()));
  Dims shape = x.layout().map().shape;
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] = reduced[axis] ? 1 : shape[axis];
  return Layout::Create(x.dtype(), shape);
}

// Files of release 1.0 may hold ONNX's ReduceMin, for which no axes mean all axes.
absl::StatusOr<Layout> InferMinimum(const OpCall& call) {
  return call.Has("axes") ? InferReduction(call) : Invalid("it needs axes");
}

template <Reducer kReducer>
absl::Status WriteReduction(const OpCall& call, const Tensor& out, Work& work) {
  const Tensor& x = call.inputs[0];
  const int64_t count = x.layout().element_count() / out.layout().element_count();
  if (kReducer == Reducer::kMin || kReducer == Reducer::kMax) {
    if (count > 0) return work.Reduce(kReducer, x, out);
    if (out.dtype() == DType::kBool) return work.Write(kReducer == Reducer::kMin, out);
    return work.Write(kReducer == Reducer::kMin ? double{INFINITY} : -double{INFINITY}, out);
  }
  if (IsFloat(out.dtype())) return work.Reduce(kReducer, x, out);
  TFMT_ASSIGN_OR_RETURN(const Tensor sums, work.Temporary(SumType(out.dtype()), out.shape()));
  TFMT_RETURN_IF_ERROR(work.Reduce(Reducer::kSum, x, sums));
  return work.Write(kReducer == Reducer::kSum ? Wrapped(sums, out.dtype())
                                              : Quotient(sums, Cast(count, sums.dtype())),
                    out);
}

absl::StatusOr<Layout> InferAlongAxis(const OpCall& call) {
  TFMT_RETURN_IF_ERROR(call.Axis("axis", -1, call.inputs[0].rank()).status());
  return Layout::Create(call.inputs[0].dtype(), call.inputs[0].shape());
}

absl::Status WriteSoftmax(const OpCall& call, const Tensor& out, Work& work) {
  const DType dtype = out.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  const Expr x = Cast(call.inputs[0], dtype);
  Dims rows = out.layout().map().shape;
  rows[*call.Axis("axis", -1, out.rank())] = 1;
  TFMT_ASSIGN_OR_RETURN(const Tensor largest, work.Temporary(dtype, rows));
  TFMT_ASSIGN_OR_RETURN(const Tensor sums, work.Temporary(dtype, rows));
  TFMT_RETURN_IF_ERROR(work.Reduce(Reducer::kMax, x, largest));
  TFMT_RETURN_IF_ERROR(work.Reduce(Reducer::kSum, Exp(x - largest), sums));
  return work.Write(Exp(x - largest) / sums, out);
}

absl::StatusOr<Layout> InferLayerNormalization(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  for (const Tensor& input : call.inputs) {
    if (input.dtype() != x.dtype() || !IsFloat(x.dtype()) ||
        BroadcastShapes(x.shape(), input.shape()).value_or(Dims{-1}) != x.shape()) {
      return Invalid(input.dtype(), input.shape(), " cannot scale or shift ", x.dtype(), x.shape());
    }
  }
  return InferAlongAxis(call);
}

absl::Status WriteLayerNormalization(const OpCall& call, const Tensor& out, Work& work) {
  Dims rows = out.layout().map().shape;
  std::fill(rows.begin() + *call.Axis("axis", -1, out.rank()), rows.end(), 1);
  TFMT_ASSIGN_OR_RETURN(const Tensor mean, work.Temporary(DType::kF64, rows));
  TFMT_ASSIGN_OR_RETURN(const Tensor variance, work.Temporary(DType::kF64, rows));
  TFMT_RETURN_IF_ERROR(work.Reduce(Reducer::kMean, call.inputs[0], mean));
  const Expr centred = Expr(call.inputs[0]) - mean;
  TFMT_RETURN_IF_ERROR(work.Reduce(Reducer::kMean, centred * centred, variance));
  const Expr scaled = centred / Sqrt(variance + Expr(call.Float("epsilon", 1e-5))) * call.inputs[1];
  return work.Write(call.inputs.size() > 2 ? scaled + call.inputs[2] : scaled, out);
}

// Each round adds the sums that lie twice as far back as those of the round before.
absl::Status WriteCumSum(const OpCall& call, const Tensor& out, Work& work) {
  const int axis = *call.Axis("axis", -1, out.rank());
  const int64_t n = out.shape()[axis];
  const int64_t direction = call.Int("reverse", 0) != 0 ? -1 : 1;
  const int64_t delay = call.Int("exclusive", 0) != 0 ? 1 : 0;
  const DType dtype = IsFloat(out.dtype()) ? DType::kF64 : out.dtype();
  TFMT_ASSIGN_OR_RETURN(Tensor sums, work.Temporary(dtype, out.shape()));
  TFMT_ASSIGN_OR_RETURN(Tensor next, work.Temporary(dtype, out.shape()));
  const auto part = [&](const Tensor& x, int64_t start, int64_t stop) {
    return *Slice(x, axis, start, stop);
  };
  const Tensor x = *Slice(call.inputs[0], axis, {}, {}, direction);
  TFMT_RETURN_IF_ERROR(work.Write(false, part(sums, 0, delay)));
  TFMT_RETURN_IF_ERROR(work.Write(part(x, 0, n - delay), part(sums, delay, n)));
  for (int64_t back = 1; back < n; back *= 2) {
    TFMT_RETURN_IF_ERROR(work.Write(part(sums, 0, back), part(next, 0, back)));
    TFMT_RETURN_IF_ERROR(
        work.Write(Expr(part(sums, back, n)) + part(sums, 0, n - back), part(next, back, n)));
    std::swap(sums, next);
  }
  return work.Write(*Slice(sums, axis, {}, {}, direction), out);
}

// The operands of a MatMul as (..., rows, depth) and (..., depth, columns).
absl::StatusOr<std::pair<Tensor, Tensor>> MatricesOf(const OpCall& call) {
  Tensor a = call.inputs[0];
  Tensor b = call.inputs[1];
  if (call.Int("transB", 0) != 0) {
    TFMT_ASSIGN_OR_RETURN(b, Within("transB", Permute(b, {1, 0})));
  }
  if (a.rank() == 1) a = *Unsqueeze(a, 0);
  if (b.rank() == 1) b = *Unsqueeze(b, 1);
  if (a.rank() == 0 || b.rank() == 0 || a.shape().back() != b.shape()[b.rank() - 2])
    return Invalid("shapes ", call.inputs[0].shape(), " and ", call.inputs[1].shape(),
                   " do not multiply");
  return std::pair(a, b);
}

absl::StatusOr<Layout> InferMatMul(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(const auto matrices, MatricesOf(call));
  const DimSpan a = matrices.first.shape();
  const DimSpan b = matrices.second.shape();
  TFMT_ASSIGN_OR_RETURN(Dims shape, BroadcastShapes(a.first(a.size() - 2), b.first(b.size() - 2)));
  if (call.inputs[0].rank() > 1) shape.push_back(a[a.size() - 2]);
  if (call.inputs[1].rank() > 1) shape.push_back(b.back());
  TFMT_RETURN_IF_ERROR(CheckWeights(call, b.back()));
  return Layout::Create(call.inputs[0].dtype(), shape);
}

absl::Status WriteMatMul(const OpCall& call, const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const auto matrices, MatricesOf(call));
  const auto& [a, b] = matrices;
  TFMT_ASSIGN_OR_RETURN(const Tensor rows, Unsqueeze(a, a.rank()));
  TFMT_ASSIGN_OR_RETURN(const Tensor columns, Unsqueeze(b, b.rank() - 2));
  TFMT_ASSIGN_OR_RETURN(Dims kept, BroadcastShapes(rows.shape(), columns.shape()));
  kept[kept.size() - 2] = 1;
  const Expr bias = call.inputs.size() > 2 ? Expr(*Squeeze(call.inputs[2])) : Expr(false);
  return WriteSumOfProducts(rows, columns, kept, bias, out, work);
}

constexpr OpInfo::Kind kCombines = OpInfo::Kind::kPrimitive;

constexpr OpInfo kReductionOps[] = {
    {"MatMul", kCombines, 2, 3, "transB:n", InferMatMul, WriteMatMul},
    {"ReduceMean", kCombines, 1, 1, "axes:i", InferReduction, WriteReduction<Reducer::kMean>},
    {"ReduceSum", kCombines, 1, 1, "axes:i", InferReduction, WriteReduction<Reducer::kSum>},
    {"ReduceMax", kCombines, 1, 1, "axes:i", InferReduction, WriteReduction<Reducer::kMax>},
    {"ReduceMin", kCombines, 1, 1, "axes:i", InferMinimum, WriteReduction<Reducer::kMin>},
    {"Softmax", kCombines, 1, 1, "axis:n", InferAlongAxis, WriteSoftmax},
    {"LayerNormalization", kCombines, 2, 3, "axis:n,epsilon:f", InferLayerNormalization,
     WriteLayerNormalization},
    {"CumSum", OpInfo::Kind::kMovement, 1, 1, "axis:n,exclusive:n,reverse:n", InferAlongAxis,
     WriteCumSum},
};

}  // namespace

absl::Span<const OpInfo> ReductionOps() { return kReductionOps; }

absl::Status CheckWeights(const OpCall& call, int64_t channels) {
  for (const Tensor& input : call.inputs) {
    const DType own = call.inputs[0].dtype();
    const bool widens = IsFloat(input.dtype()) && HoldsAll(own, input.dtype());
    if (input.dtype() != own && !widens)
      return Invalid("its inputs are ", own, " and ", input.dtype());
  }
  if (call.inputs.size() < 3 || call.inputs[2].shape() == Dims{channels}) return absl::OkStatus();
  return Invalid("its bias has shape ", call.inputs[2].shape(), ", not [", channels, "]");
}

absl::Status WriteSumOfProducts(const Tensor& a, const Tensor& b, DimSpan kept, const Expr& bias,
                                const Tensor& out, Work& work) {
  const DType wide = SumType(out.dtype());
  TFMT_ASSIGN_OR_RETURN(const Tensor sums, work.Temporary(wide, kept));
  TFMT_RETURN_IF_ERROR(work.Reduce(Reducer::kSum, Cast(a, wide) * Cast(b, wide), sums));
  TFMT_ASSIGN_OR_RETURN(const Tensor shaped, Reshape(sums, out.shape(), Copying::kNever));
  const Expr total = shaped + Cast(bias, wide);
  return work.Write(IsFloat(wide) ? total : Wrapped(total, out.dtype()), out);
}

}  // namespace tfmt::graph
